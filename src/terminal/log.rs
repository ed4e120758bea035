//! The daemons' logs, on stderr: a line for each event, with its fields as `key=value`, or else as JSON.

use std::fmt::{self, Write};

use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

/// Keeps an event to one line. For the journal, that begins with its priority.
struct OneLine<F> {
    format: F,
    is_for_journal: bool,
}

impl<S, N, F> FormatEvent<S, N> for OneLine<F>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
    F: FormatEvent<S, N>,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let mut line = String::new();
        if self.is_for_journal {
            let priority = match *event.metadata().level() {
                Level::ERROR => 3,
                Level::WARN => 4,
                Level::INFO => 6,
                _ => 7,
            };
            write!(line, "<{priority}>")?;
        }
        self.format.format_event(context, Writer::new(&mut line), event)?;
        writeln!(writer, "{}", line.trim_end().replace(hostler_model::problem::is_unprintable, " "))
    }
}

/// The level is that of `HOSTLER_LOG`. Libraries log errors only, since their traces can hold requests.
pub fn begin() {
    let level = std::env::var("HOSTLER_LOG").ok().and_then(|level| level.parse().ok()).unwrap_or(Level::INFO);
    let format = tracing_subscriber::fmt::format().with_target(false);
    let is_for_journal = std::env::var_os("JOURNAL_STREAM").is_some();
    let layer = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).log_internal_errors(false);
    let layer =
        match std::env::var("HOSTLER_LOG_FORMAT").is_ok_and(|format| format.eq_ignore_ascii_case("json")) {
            true => layer
                .event_format(OneLine { format: format.json().flatten_event(true), is_for_journal })
                .boxed(),
            // The journal has the time and the level already.
            false if is_for_journal => layer
                .event_format(OneLine { format: format.without_time().with_level(false), is_for_journal })
                .boxed(),
            false => layer.event_format(OneLine { format, is_for_journal }).boxed(),
        };
    tracing_subscriber::registry()
        .with(layer)
        .with(Targets::new().with_default(Level::ERROR).with_target("hostler", level))
        .init();
}
