//! The JSON Schema of a request, for editors.
//!
//! It describes the canonical spellings and their listed synonyms. The reader also takes other letter cases
//! and quoted numbers, and checks what a schema cannot.

use serde_json::{Map, Value, json};

use super::keys;
use crate::fields::{Field, Shape, Table};
use crate::kinds::Type;
use crate::params::PARAM;
use crate::placement::ANNOTATIONS;

pub fn schema() -> Value {
    let mut schema = json!({"$schema": "http://json-schema.org/draft-07/schema#", "title": "Hostler request",
        "definitions": {"reference": {"type": "string", "pattern": "\\$\\{\\{"}}});
    if let (Some(schema), Value::Object(request)) = (schema.as_object_mut(), object(&[keys::REQUEST])) {
        schema.extend(request);
    }
    schema
}

/// The schema of the API's body, which is a request file without parameters.
pub fn body_schema() -> Value {
    fn without_references(schema: &mut Value) {
        if let Some([plain, other]) = schema.get("anyOf").and_then(Value::as_array).map(Vec::as_slice)
            && other.get("$ref").is_some()
        {
            *schema = plain.clone();
        }
        match schema {
            Value::Array(items) => items.iter_mut().for_each(without_references),
            Value::Object(entries) => entries.values_mut().for_each(without_references),
            _ => {}
        }
    }
    let mut request = object(&[keys::REQUEST]);
    request["properties"].as_object_mut().map(|properties| properties.remove("params"));
    without_references(&mut request);
    request
}

fn object(tables: &[Table]) -> Value {
    let mut properties = Map::new();
    for field in tables.iter().copied().flatten() {
        let mut property = shape(&field.shape);
        if !matches!(field.shape, Shape::Text | Shape::Any | Shape::Params)
            && !matches!(field.name, "type" | "spec")
        {
            property = json!({"anyOf": [property, {"$ref": "#/definitions/reference"}]});
        }
        property["description"] = field.about.into();
        for name in std::iter::once(&field.name).chain(field.synonyms) {
            properties.insert((*name).to_owned(), property.clone());
        }
    }
    let (aliased, plain): (Vec<_>, Vec<_>) = tables
        .iter()
        .copied()
        .flatten()
        .filter(|field| field.required)
        .partition(|field| !field.synonyms.is_empty());
    let required: Vec<_> = plain.iter().map(|field| field.name).collect();
    let mut object = json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false});
    if !aliased.is_empty() {
        let any_spelling = |field: &Field| {
            let names = std::iter::once(&field.name).chain(field.synonyms);
            json!({"anyOf": names.map(|name| json!({"required": [name]})).collect::<Value>()})
        };
        object["allOf"] = aliased.into_iter().map(any_spelling).collect();
    }
    object
}

fn shape(of: &Shape) -> Value {
    match of {
        Shape::Text => json!({"type": ["string", "number"]}),
        Shape::Any => json!({}),
        Shape::Params => {
            let param = json!({"anyOf": [object(&[PARAM]), {"not": {"type": "object"}}]});
            json!({"type": "object", "additionalProperties": param})
        }
        Shape::Integer => json!({"type": "integer"}),
        Shape::Flag => json!({"type": "boolean"}),
        Shape::Size => json!({"type": "string", "pattern": "^[0-9.]+ ?[A-Za-z]+$"}),
        Shape::Word(words, synonyms) => json!({"enum": ([*words, *synonyms].concat())}),
        Shape::List(item) => json!({"type": "array", "items": shape(item)}),
        Shape::Map(tables) => object(tables),
        Shape::Either(shapes) => json!({"anyOf": shapes.iter().map(shape).collect::<Value>()}),
        Shape::Counts => json!({"type": "object", "additionalProperties": {"type": "integer"}}),
        Shape::Labels => {
            json!({"type": "object", "additionalProperties": {"type": ["string", "number", "boolean"]}})
        }
        Shape::Annotations => {
            let mut annotations = object(&[ANNOTATIONS]);
            annotations["patternProperties"] = json!({"^(?!n0stack/)[^/]+/[^/]+$": {}});
            annotations
        }
        Shape::Resource => {
            let types = Type::ALL.iter().copied();
            let mut node = object(&[keys::NODE]);
            node["title"] = super::StatedNode::TYPE.into();
            json!({"anyOf": types.map(resource).chain([node]).collect::<Value>()})
        }
    }
}

fn resource(r#type: Type) -> Value {
    let mut schema = object(keys::of(r#type));
    let synonyms = Type::SYNONYMS.iter().copied().filter(|word| word.parse() == Ok(r#type));
    let words = std::iter::once(r#type.as_str()).chain(synonyms);
    schema["title"] = r#type.as_str().into();
    schema["properties"]["type"]["enum"] =
        words.flat_map(|word| [word.to_owned(), format!("resource/{word}")]).collect();
    for key in ["status", "state"] {
        let words = [r#type.kind().statuses(), &["deleted"]].concat();
        schema["properties"][key]["anyOf"] = json!([{"enum": words}, {"$ref": "#/definitions/reference"}]);
    }
    // A deletion needs no more than a type and a name.
    let required = std::mem::replace(&mut schema["required"], json!(["type"]));
    let deleted = |key: &str| json!({"required": [key], "properties": {key: {"const": "deleted"}}});
    schema["anyOf"] = json!([{"required": required}, deleted("status"), deleted("state")]);
    schema
}
