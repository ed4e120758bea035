//! A refusal has the same body here as at the scheduler, so that the pages read both alike.

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use hostler_api::wire::{ApiError, ErrorCode};
use hostler_client::ClientError;

pub struct Refusal(pub ApiError);

impl Refusal {
    pub fn new(code: ErrorCode, detail: impl std::fmt::Display) -> Self {
        Self(ApiError::new(code, detail))
    }

    pub fn invalid(detail: impl std::fmt::Display) -> Self {
        Self::new(ErrorCode::Invalid, detail)
    }
}

impl From<ClientError> for Refusal {
    fn from(error: ClientError) -> Self {
        match error {
            ClientError::Refused(refusal) => Self(refusal),
            ClientError::Unanswered { .. } => {
                Self::new(ErrorCode::Unsure, format!("{error}; a change may or may not have been accepted"))
            }
            _ => Self::new(ErrorCode::Unavailable, error),
        }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let status =
            StatusCode::from_u16(self.0.code.http_status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        (status, [(header::CONTENT_TYPE, "application/problem+json")], Json(self.0)).into_response()
    }
}
