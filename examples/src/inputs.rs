//! Opens the input that the command line names: files, or a Kafka topic.

use std::path::PathBuf;

use microbeat::Data;
#[cfg(feature = "kafka")]
use microbeat::kafka::{KafkaRecord, KafkaSource};
use microbeat::prelude::*;
use serde::de::DeserializeOwned;

use crate::Example;

/// Where an input is.
#[derive(Clone)]
pub enum Place {
    /// A directory, a file or a glob pattern.
    Files(PathBuf),
    /// `kafka://BROKERS/TOPIC`.
    #[cfg(feature = "kafka")]
    Kafka {
        /// Their addresses, with commas between them.
        brokers: String,
        /// The topic's name.
        topic: String,
    },
}

impl std::str::FromStr for Place {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let Some(address) = text.strip_prefix("kafka://") else {
            return Ok(Self::Files(text.into()));
        };
        match address.split_once('/') {
            None | Some(("", _) | (_, "")) => Err("a topic is written kafka://BROKERS/TOPIC"),
            #[cfg(feature = "kafka")]
            Some((brokers, topic)) => {
                Ok(Self::Kafka { brokers: brokers.into(), topic: topic.into() })
            }
            #[cfg(not(feature = "kafka"))]
            Some(_) => Err("to read a topic, build this example with `--features kafka`"),
        }
    }
}

impl Example {
    /// The lines at `place`, or else the samples.
    #[track_caller]
    pub fn lines_or(
        &self,
        place: Option<Place>,
        samples: &'static [&'static str],
    ) -> Result<DStream<Text>, BoxError> {
        Ok(match self.place_or(place, samples)? {
            Place::Files(path) => self.text_file_stream(path),
            #[cfg(feature = "kafka")]
            Place::Kafka { brokers, topic } => self.input(self.topic(brokers, topic).text()),
        })
    }

    /// The JSON records at `place`, or else the samples.
    #[track_caller]
    pub fn json_or<T: Data + DeserializeOwned>(
        &self,
        place: Option<Place>,
        samples: &'static [&'static str],
    ) -> Result<DStream<T>, BoxError> {
        Ok(match self.place_or(place, samples)? {
            Place::Files(path) => self.input(Files::new(path, Format::json())),
            #[cfg(feature = "kafka")]
            Place::Kafka { brokers, topic } => self.input(self.topic(brokers, topic).json()),
        })
    }

    fn place_or(
        &self,
        place: Option<Place>,
        samples: &'static [&'static str],
    ) -> Result<Place, BoxError> {
        match place {
            Some(place) => Ok(place),
            None => Ok(Place::Files(self.dir_or(None, samples)?)),
        }
    }

    /// The consumer group has the example's name.
    #[cfg(feature = "kafka")]
    fn topic(&self, brokers: String, topic: String) -> KafkaSource<KafkaRecord> {
        KafkaSource::new(brokers, self.name, [topic])
    }
}
