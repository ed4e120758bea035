//! Reads several request files and folders of them as one change, which is accepted whole or not at all.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use hostler_api::wire::ApiError;
use hostler_model::kinds::Kind;
use hostler_model::params::Settings;
use hostler_model::problem::{Problem, quote};
use hostler_model::request::{self, Outside, Request, RequestFile};
use hostler_model::value::Reference;

use crate::error::{FileProblems, ProblemsOfFiles, bad_input, is_about_input};
use crate::request_file::{Input, name_of, read_bounded};
use crate::{ClientError, Frontend, mask};

const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

/// Each file comes after those that hold what it uses, and otherwise in the order in which they were named.
pub struct Inputs {
    pub files: Vec<Input>,
    /// For each way to refer to a resource, the files that list one.
    holders: HashMap<Reference, Vec<(Kind, usize)>>,
}

/// A folder stands for the request files in it, by name. Hidden files are left out, and so are other folders.
fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let unreadable = |error| bad_input(format!("cannot read {}: {error}", folder.display()));
    let mut files = Vec::new();
    for entry in std::fs::read_dir(folder).map_err(unreadable)? {
        let entry = entry.map_err(unreadable)?;
        let path = entry.path();
        let is_request = path
            .extension()
            .is_some_and(|own| EXTENSIONS.iter().any(|known| own.eq_ignore_ascii_case(known)));
        if is_request && !entry.file_name().as_encoded_bytes().starts_with(b".") && !path.is_dir() {
            files.push(path);
        }
    }
    if files.is_empty() {
        return Err(bad_input(format!(
            "{} holds no file that ends in .yaml, .yml or .json",
            folder.display()
        )));
    }
    files.sort();
    Ok(files)
}

/// A file that is named twice, by any path, counts once.
fn all_files(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        files.extend(if path != Path::new("-") && path.is_dir() {
            files_in(path)?
        } else {
            vec![path.clone()]
        });
    }
    let mut seen = HashSet::new();
    files.retain(|file| seen.insert(file.canonicalize().unwrap_or_else(|_| file.clone())));
    Ok(files)
}

impl Inputs {
    pub fn read(paths: &[PathBuf], settings: &Settings, frontend: &dyn Frontend) -> Result<Self> {
        let inputs = Self::read_with(paths, settings, |bytes, settings| {
            RequestFile::resolve(bytes, settings, &mask::hide)
        })?;
        inputs.files.iter().for_each(|input| input.warn(frontend));
        Ok(inputs)
    }

    /// For a command that needs only to know which resources the files list, and so can do without a key or a password.
    pub fn read_outline(paths: &[PathBuf], settings: &Settings) -> Result<Self> {
        Self::read_with(paths, settings, |bytes, settings| {
            let outline = RequestFile::foresee(bytes, settings, true, &mask::hide).ok().flatten();
            outline.map_or_else(|| RequestFile::resolve(bytes, settings, &mask::hide), Ok)
        })
    }

    /// Each of several files is given the parameters that it declares.
    fn read_with(
        paths: &[PathBuf],
        settings: &Settings,
        parse: impl Fn(&[u8], &Settings) -> Result<RequestFile, Vec<Problem>>,
    ) -> Result<Self> {
        let paths = all_files(paths)?;
        let (mut files, mut faulty) = (Vec::new(), Vec::new());
        let mut unused: Vec<_> = settings.keys().collect();
        for path in &paths {
            let bytes = read_bounded(path)?;
            let mut own = settings.clone();
            if paths.len() > 1 && !settings.is_empty() {
                let declared = RequestFile::parameters_of(&bytes);
                own.retain(|name, _| declared.contains(name));
            }
            unused.retain(|name| !own.contains_key(*name));
            match parse(&bytes, &own) {
                Ok(file) => files.push(Input { name: name_of(path), file }),
                Err(mut problems) => {
                    for problem in
                        problems.iter_mut().filter(|problem| paths.len() > 1 && problem.at.is_none())
                    {
                        problem.message = format!("{}: {problem}", name_of(path));
                    }
                    faulty.push(FileProblems { file: name_of(path), problems, is_bad_input: true });
                }
            }
        }
        if !faulty.is_empty() {
            return Err(ProblemsOfFiles(faulty).into());
        }
        if let Some(name) = unused.first() {
            return Err(bad_input(format!(
                "none of the files has a parameter {}; correct it, or leave it out",
                quote(name)
            )));
        }
        let mut ids = HashMap::new();
        for (request, input) in
            files.iter().flat_map(|input| input.file.requests.iter().map(move |own| (own, input)))
        {
            if let Some(first) = ids.insert(&request.id, &input.name) {
                return Err(bad_input(format!(
                    "{first} and {} both hold a request with the id \"{}\"; give each its own `id`",
                    input.name, request.id
                )));
            }
        }
        Ok(Self::new(Self::new(files).in_order_of_use()))
    }

    fn new(files: Vec<Input>) -> Self {
        let mut holders = HashMap::<_, Vec<_>>::new();
        for (number, input) in files.iter().enumerate().take_while(|_| files.len() > 1) {
            for resource in input.file.requests.iter().flat_map(|request| &request.resources) {
                for reference in [resource.reference(), Reference::Name(resource.title())] {
                    holders.entry(reference).or_default().push((resource.kind(), number));
                }
            }
        }
        Self { files, holders }
    }

    /// The number of the first file that lists what another refers to.
    pub fn holder_of(&self, used: &Outside) -> Option<usize> {
        let mut holders = self.holders.get(&used.target)?.iter();
        holders.find(|(kind, _)| used.kind.is_none_or(|wanted| wanted == *kind)).map(|(_, number)| *number)
    }

    /// Where files use each other's resources in a circle, the scheduler says which one is missing.
    fn in_order_of_use(self) -> Vec<Input> {
        let mut rank = vec![None; self.files.len()];
        let mut is_begun = vec![false; self.files.len()];
        let mut unranked: Vec<_> = (0..self.files.len()).rev().collect();
        let mut ranks = 0..;
        while let Some(&number) = unranked.last() {
            if std::mem::replace(&mut is_begun[number], true) {
                unranked.pop();
                rank[number] = rank[number].or_else(|| ranks.next());
            } else {
                let needed =
                    self.files[number].file.outside.iter().rev().filter_map(|used| self.holder_of(used));
                unranked.extend(needed.filter(|holder| !is_begun[*holder]));
            }
        }
        let mut ranked: Vec<(Option<usize>, _)> = rank.into_iter().zip(self.files).collect();
        ranked.sort_by_key(|(rank, _)| *rank);
        ranked.into_iter().map(|(_, input)| input).collect()
    }

    pub fn requests(&self) -> Vec<Request> {
        self.files.iter().flat_map(|input| input.file.requests.clone()).collect()
    }

    /// The body of a call.
    pub fn to_json(&self) -> String {
        request::to_json(&self.requests())
    }

    /// Adds the files' names and line numbers to a refusal, since the scheduler has seen only the expanded requests.
    pub fn located(&self, refusal: ApiError) -> anyhow::Error {
        if refusal.problems.is_empty() {
            return ClientError::Refused(refusal).into();
        }
        let requests =
            self.files.iter().flat_map(|input| (0..input.file.requests.len()).map(move |own| (input, own)));
        let requests: Vec<_> = requests.collect();
        let locate = |mut problem: Problem| {
            let origin = problem.place.as_mut().and_then(|place| {
                let (input, own_number) = requests.get(place.request)?;
                place.request = *own_number;
                Some(*input)
            });
            problem.at = None;
            origin.inspect(|input| input.file.locate(&mut problem));
            let file = origin.map(|input| input.name.clone()).unwrap_or_default();
            FileProblems { file, problems: vec![problem], is_bad_input: is_about_input(refusal.code) }
        };
        ProblemsOfFiles(refusal.problems.into_iter().map(locate).collect()).into()
    }

    /// [`Self::located`], for any failure of a call that sent these files.
    pub fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        match error.downcast() {
            Ok(ClientError::Refused(refusal)) => self.located(refusal),
            Ok(error) => error.into(),
            Err(error) => error,
        }
    }
}
