//! Parses the XML of bodies and replies.

use uppsala::{Document, Parser, XmlError};

/// Refuses a document that declares entities, so that none can name a file or expand without bound.
pub fn parse_xml(text: &str) -> Result<Document<'_>, XmlError> {
    Parser::new().with_forbid_entities(true).parse(text)
}
