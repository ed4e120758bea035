//! The routes that list resources, nodes and requests, or something of each, in pages.

use axum::Extension;
use axum::http::Uri;
use axum::response::Response;
use hostler_api::wire::{Collection, ListOptions};
use hostler_model::kinds::Kind;
use hostler_model::value::{Name, ProjectName};
use serde::Serialize;

use super::{Refusal, State, Who, aside, page, page_size, read_query, read_word};
use crate::view::{Member, Subject, Viewer};

/// How many views one job of the view thread builds.
pub(super) const VIEWS_PER_JOB: usize = 200;

/// One page, with what `look` makes of each member. A member that has gone meanwhile is left out.
async fn paged<T: Serialize + Send + 'static, Items: IntoIterator<Item = T> + 'static>(
    service: State,
    Extension(caller): Who,
    collection: Collection,
    uri: Uri,
    look: fn(&Viewer<'_>, &Subject) -> Items,
) -> Result<Response, Refusal> {
    let ListOptions { selector, limit, after } = read_query(&uri)?;
    let selector = selector.as_deref().map(read_word).transpose()?.unwrap_or_default();
    let size = page_size(limit);
    // Within the project `default`, a name alone says where a page has ended.
    let is_plain = caller.project.is_default() && !caller.spans_projects;
    let after = after.map(|after| read_position(&after, is_plain)).transpose()?;

    let all = service.view(&caller, move |viewer| Ok(viewer.members(collection, &selector))).await?;
    let mut members = aside(move || Member::first(all, after, size + 1)).await?;
    let has_more = members.len() > size;
    members.truncate(size);
    let next = members.last().filter(|_| has_more).map(|Member { project, name, .. }| match is_plain {
        true => name.to_string(),
        false => format!("{project}/{name}"),
    });

    let mut items = Vec::new();
    for chunk in members.chunks(VIEWS_PER_JOB) {
        let subjects: Vec<_> = chunk.iter().map(|member| member.subject.clone()).collect();
        let job = service.view(&caller, move |viewer| {
            Ok(Vec::from_iter(subjects.iter().flat_map(|own| look(viewer, own))))
        });
        items.extend(job.await?);
    }
    aside(move || page(&uri, items, next)).await
}

fn read_position(text: &str, is_plain: bool) -> Result<(ProjectName, Name), Refusal> {
    match text.split_once('/').filter(|_| !is_plain) {
        Some((project, name)) => Ok((read_word(project)?, read_word(name)?)),
        None => Ok((ProjectName::default(), read_word(text)?)),
    }
}

pub(super) async fn list(
    service: State,
    who: Who,
    collection: Collection,
    uri: Uri,
) -> Result<Response, Refusal> {
    paged(service, who, collection, uri, |viewer, subject| viewer.listed(subject)).await
}

pub(super) async fn usage(
    service: State,
    who: Who,
    collection: Collection,
    uri: Uri,
) -> Result<Response, Refusal> {
    paged(service, who, collection, uri, |viewer, subject| viewer.usage(subject)).await
}

pub(super) async fn snapshots(service: State, who: Who, uri: Uri) -> Result<Response, Refusal> {
    paged(service, who, Collection::Resources(Kind::Vm), uri, |viewer, vm| viewer.listed_snapshots(vm)).await
}
