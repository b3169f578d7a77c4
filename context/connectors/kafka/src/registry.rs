//! A client of a schema registry that speaks Confluent's API.

use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::Engine;
use foldhash::HashMap;
use microbeat_avro::Schema;
use microbeat_dstream::{BoxError, Control};
use parking_lot::{Mutex, RwLock};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::{DeserializeOwned, IntoDeserializer};
use serde::{Deserialize, Serialize};
use ureq::Agent;
use ureq::http::{Request, StatusCode};
use ureq::tls::{RootCerts, TlsConfig, TlsProvider};

use crate::framing::{Framed, RegistryError};

const TIMEOUT: Duration = Duration::from_secs(5);
/// After a failure, the registry is not asked the same again for this long.
const PAUSE: Duration = Duration::from_secs(1);
const MAX_REFERENCES: usize = 1000;

/// A schema registry with Confluent's API. Clones share the schemas that were fetched.
///
/// A registry that does not answer, or answers that it is in trouble, is waited for.
#[derive(Clone)]
pub struct SchemaRegistry {
    url: String,
    /// This is never logged or stored.
    authorization: Option<String>,
    agent: Agent,
    cache: Arc<Cache>,
}

#[derive(Default)]
struct Cache {
    schemas: RwLock<HashMap<u32, Schema>>,
    /// The recent failures, by the id that was asked for.
    failures: Mutex<HashMap<u32, (Instant, Failure)>>,
}

#[derive(Clone)]
enum Failure {
    Away(String),
    Denied(String),
    /// The registry has understood, and says no.
    Refused(String),
}

impl From<Failure> for BoxError {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Away(message) => RegistryError::Away(message).into(),
            Failure::Denied(message) => RegistryError::Denied(message).into(),
            Failure::Refused(message) => message.into(),
        }
    }
}

/// A schema as the API has it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Document {
    schema: String,
    /// It is Avro unless this says otherwise.
    #[serde(skip_serializing_if = "Option::is_none")]
    schema_type: Option<String>,
    #[serde(skip_serializing)]
    references: Option<Vec<Reference>>,
}

#[derive(PartialEq, Deserialize)]
struct Reference {
    subject: String,
    version: i32,
}

impl SchemaRegistry {
    /// The registry at `url`, such as `https://registry:8081`. It is not asked anything yet. TLS
    /// trusts what the system does.
    pub fn new(url: impl Into<String>) -> Self {
        let tls = TlsConfig::builder()
            .provider(TlsProvider::NativeTls)
            .root_certs(RootCerts::PlatformVerifier);
        let config = Agent::config_builder().tls_config(tls.build()).http_status_as_error(false);
        Self {
            url: url.into().trim_end_matches('/').to_owned(),
            authorization: None,
            agent: config.timeout_global(Some(TIMEOUT)).build().into(),
            cache: Arc::default(),
        }
    }

    /// Signs in with HTTP's basic scheme. The password is never logged or stored.
    pub fn basic_auth(self, user: &str, password: &str) -> Self {
        let credentials = base64::prelude::BASE64_STANDARD.encode(format!("{user}:{password}"));
        Self { authorization: Some(format!("Basic {credentials}")), ..self }
    }

    /// Reads a key or a value that is Avro behind the registry's framing. No bytes are `None`.
    ///
    /// Within [`KafkaSource::decode`](crate::KafkaSource::decode), pass the error on with `?`. The
    /// source then waits if the registry is away.
    pub fn read_avro<T: DeserializeOwned>(&self, bytes: Option<&[u8]>) -> Result<T, BoxError> {
        let Some(bytes) = bytes else {
            let nothing = T::deserialize(().into_deserializer());
            return nothing.map_err(|_: microbeat_avro::Error| {
                "it is null, and the type is no `Option`".into()
            });
        };
        let Framed { schema_id, body } = Framed::parse(bytes)?;
        loop {
            if let Some(schema) = self.cache.schemas.read().get(&schema_id) {
                return schema
                    .read(body)
                    .map_err(|error| format!("with the schema {schema_id}, {error}").into());
            }
            self.load(schema_id)?;
        }
    }

    #[cold]
    fn load(&self, id: u32) -> Result<(), Failure> {
        let mut failures = self.cache.failures.lock();
        failures.retain(|_, (at, _)| at.elapsed() < PAUSE);
        if let Some((_, failure)) = failures.get(&id) {
            return Err(failure.clone());
        }
        let schema = self.fetch_avro(id).inspect_err(|failure| {
            failures.insert(id, (Instant::now(), failure.clone()));
        })?;
        self.cache.schemas.write().insert(id, schema);
        Ok(())
    }

    fn fetch_avro(&self, id: u32) -> Result<Schema, Failure> {
        let main: Document = self.ask(&format!("schemas/ids/{id}"), None)?;
        if let Some(kind) = main.schema_type.filter(|kind| kind != "AVRO") {
            return Err(Failure::Refused(format!("its schema {id} is {kind}, not Avro")));
        }
        let mut references = main.references.unwrap_or_default();
        let mut referenced = Vec::new();
        while let Some(Reference { subject, version }) = references.get(referenced.len()) {
            if referenced.len() == MAX_REFERENCES {
                return Err(Failure::Refused(format!(
                    "its schema {id} has over {MAX_REFERENCES} references"
                )));
            }
            let document: Document =
                self.ask(&format!("{}/{version}", versions_of(subject)), None)?;
            referenced.push(document.schema);
            for reference in document.references.unwrap_or_default() {
                if !references.contains(&reference) {
                    references.push(reference);
                }
            }
        }
        Schema::parse(&main.schema, &referenced)
            .map_err(|error| Failure::Refused(format!("its schema {id} is not valid: {error}")))
    }

    /// Registers a schema unless the subject has it, and returns its id. `kind` is absent for Avro.
    pub(crate) fn register(
        &self,
        subject: &str,
        schema: &str,
        kind: Option<&str>,
        control: &Control,
    ) -> Result<u32, BoxError> {
        #[derive(Deserialize)]
        struct Registered {
            id: u32,
        }
        let document =
            Document { schema: schema.into(), schema_type: kind.map(Into::into), references: None };
        let mut has_warned = false;
        loop {
            match self.ask(&versions_of(subject), Some(&document)) {
                Ok(Registered { id }) => return Ok(id),
                Err(Failure::Away(reason)) if control.requested_stop().is_none() => {
                    if !std::mem::replace(&mut has_warned, true) {
                        log::warn!("{reason}; trying again");
                    }
                    control.sleep(PAUSE);
                }
                Err(failure) => {
                    let cause = BoxError::from(failure);
                    return Err(
                        format!("cannot register the schema of {subject:?}: {cause}").into()
                    );
                }
            }
        }
    }

    /// Gets `path`, or posts a `document` to it.
    fn ask<T: DeserializeOwned>(
        &self,
        path: &str,
        document: Option<&Document>,
    ) -> Result<T, Failure> {
        // A URL may hold a password.
        let name =
            format!("the schema registry at {}", self.url.rsplit('@').next().unwrap_or_default());
        let mut request = Request::builder().uri(format!("{}/{path}", self.url));
        if let Some(authorization) = &self.authorization {
            request = request.header("Authorization", authorization);
        }
        let response = match document {
            Some(document) => {
                let request = request
                    .method("POST")
                    .header("Content-Type", "application/vnd.schemaregistry.v1+json");
                let body = serde_json::to_string(document).expect("it is all text");
                request.body(body).map_err(Into::into).and_then(|request| self.agent.run(request))
            }
            None => {
                request.body(()).map_err(Into::into).and_then(|request| self.agent.run(request))
            }
        };
        let failed = |error| match error {
            ureq::Error::BadUri(_) | ureq::Error::Http(_) => {
                Failure::Denied(format!("{name} has no valid URL"))
            }
            error => Failure::Away(format!("{name} does not answer: {error}")),
        };
        let mut response = response.map_err(failed)?;
        let body = response.body_mut().read_to_string().map_err(failed)?;
        interpret(
            response.status(),
            &body,
            &format!("{name} answers {} for /{path}", response.status()),
        )
    }
}

fn interpret<T: DeserializeOwned>(
    status: StatusCode,
    body: &str,
    answer: &str,
) -> Result<T, Failure> {
    #[derive(Deserialize)]
    struct Complaint {
        error_code: u32,
        message: String,
    }
    if status.is_success() {
        return serde_json::from_str(body)
            .map_err(|error| Failure::Denied(format!("{answer}, but {error}")));
    }
    if status.is_server_error() || matches!(status.as_u16(), 408 | 429) {
        return Err(Failure::Away(answer.to_owned()));
    }
    let Ok(Complaint { error_code, message }) = serde_json::from_str(body) else {
        return Err(Failure::Denied(answer.to_owned()));
    };
    // A plain 404 is for a wrong URL, which is no record's fault.
    if matches!(status.as_u16(), 401 | 403) || error_code == 404 {
        return Err(Failure::Denied(format!("{answer}: {message}")));
    }
    Err(Failure::Refused(format!("{answer}: {message}")))
}

fn versions_of(subject: &str) -> String {
    format!("subjects/{}/versions", utf8_percent_encode(subject, NON_ALPHANUMERIC))
}
