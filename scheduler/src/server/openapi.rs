//! The OpenAPI document, made from the routes and the wire types.

use hostler_api::wire::STREAM_PROTOCOL;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use super::access::Access;
use super::routes::{self, Content, Route};
use super::{PROBLEM, Problem};

pub fn openapi() -> Value {
    let mut settings = SchemaSettings::draft2020_12();
    settings.definitions_path = "/components/schemas".into();
    let mut types = settings.into_generator();
    let mut paths = Map::new();
    let refusal = json!({"description": "Nothing was changed", "content": {PROBLEM: {"schema": types.subschema_for::<Problem>()}}});
    for Route { method, path, access, summary, query, body, reply, .. } in routes::all() {
        let Some(reply) = reply else { continue };
        let in_path = path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
        let mut parameters: Vec<_> = in_path.map(|name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string", "minLength": 1}})).collect();
        let role = if let Access::Role(role) | Access::Unconfined(role) = access { Some(role) } else { None };
        let scope = role.map(|_| <hostler_api::wire::Scope as schemars::JsonSchema>::json_schema(&mut types));
        let queries: Vec<_> = query
            .map(|describe| describe(&mut types))
            .into_iter()
            .chain(scope)
            .map(|own| own.to_value())
            .collect();
        let in_query = queries.iter().filter_map(|query| query["properties"].as_object()).flatten();
        parameters.extend(in_query.map(|(name, schema)| json!({"name": name, "in": "query", "description": schema["description"].as_str().unwrap_or_default(), "schema": not_null(schema)})));
        let mut content = |content: Content| match content {
            Content::Json(describe) => json!({"application/json": {"schema": describe(&mut types)}}),
            Content::File { .. } => {
                let one = json!({"$ref": "#/components/schemas/Request"});
                let file = json!({"schema": {"anyOf": [one, {"type": "array", "items": one}]}});
                json!({"application/json": file, "application/yaml": file})
            }
            Content::Text(media_type) => json!({media_type: {"schema": {"type": "string"}}}),
            Content::Lines(describe) => json!({super::watch::MEDIA_TYPE: {"schema": describe(&mut types)}}),
            Content::Stream => json!({}),
        };
        let (status, description) = match reply {
            Content::Stream => {
                ("101", format!("To `Upgrade: {STREAM_PROTOCOL}`, the connection becomes the stream"))
            }
            _ => ("200", "It is done, or has been stored to be done".to_owned()),
        };
        let words = path.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
        let mut operation = json!({
            "operationId": words.fold(method.as_str().to_lowercase(), |id, word| id + "_" + word),
            "summary": summary,
            "parameters": parameters,
            "responses": {status: {"description": description, "content": content(reply)}, "default": refusal},
            "security": role.map_or(json!([]), |role| json!([{"certificate": [role]}, {"token": [role]}])),
        });
        if let Some(body) = body {
            operation["requestBody"] = json!({"required": !matches!(body, Content::File { is_required: false }), "content": content(body)});
        }
        paths.entry(path).or_insert(json!({}))[method.as_str().to_lowercase()] = operation;
    }
    let mut schemas = types.take_definitions(true);
    schemas.insert("Request".to_owned(), hostler_model::request::body_schema());
    let certificate = json!({"type": "mutualTLS", "description": "A user's certificate. Each route names the least role that may use it."});
    let token =
        json!({"type": "http", "scheme": "bearer", "description": "An API token, which acts as its user."});
    json!({
        "openapi": "3.1.0",
        "info": {"title": "Hostler", "version": env!("CARGO_PKG_VERSION")},
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": {"certificate": certificate, "token": token}},
    })
}

/// A query has no null: the parameter is left out instead.
fn not_null(schema: &Value) -> Value {
    let mut schema = schema.get("anyOf").map_or(schema, |choices| &choices[0]).clone();
    if let Some(schema) = schema.as_object_mut() {
        schema.retain(|key, value| key != "default" || !value.is_null());
        schema.entry("type").and_modify(|types| *types = types.get(0).unwrap_or(types).clone());
    }
    schema
}
