//! Input for an example that was given none: one sample for each batch, and then a stop.

use std::io::Write;
use std::net::TcpListener;
use std::path::PathBuf;

use microbeat::prelude::*;

use crate::Example;

/// Three batches of words.
pub const SAMPLE_TEXT: &[&str] = &[
    "to be or not to be\nthat is the question\n",
    "to sleep perchance to dream\n",
    "the rest is silence\n",
];

impl Example {
    /// Calls `feed` with the next sample as each batch opens, and stops the job after the last.
    pub fn feed(
        &self,
        samples: &'static [&'static str],
        mut feed: impl FnMut(&str) -> Result<(), BoxError> + Send + 'static,
    ) {
        let ssc = StreamingContext::clone(self);
        let mut samples = samples.iter();
        self.add_streaming_listener(move |event: &Event| {
            if let Event::StreamingStarted { .. } | Event::BatchCompleted(_) = event {
                match samples.next() {
                    Some(sample) => feed(sample).expect("the example's own input can be written"),
                    None => ssc.request_stop(),
                }
            }
        });
    }

    /// `dir`, or else a temporary directory that is fed the samples.
    pub fn dir_or(
        &self,
        dir: Option<PathBuf>,
        samples: &'static [&'static str],
    ) -> Result<PathBuf, BoxError> {
        if let Some(dir) = dir {
            return Ok(dir);
        }
        let scratch = tempfile::tempdir()?;
        let path = scratch.path().to_owned();
        let mut log = std::fs::File::create(path.join("sample.log"))?;
        self.feed(samples, move |sample| {
            let _removed_with_the_job = &scratch;
            Ok(log.write_all(sample.as_bytes())?)
        });
        Ok(path)
    }

    /// `topic` with its brokers, or else one on a mock broker that is fed the samples.
    #[cfg(feature = "kafka")]
    pub fn topic_or(
        &self,
        topic: Option<(String, String)>,
        samples: &'static [&'static str],
    ) -> Result<(String, String), BoxError> {
        use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
        if let Some(topic) = topic {
            return Ok(topic);
        }
        let topic = "lines";
        let producer: BaseProducer =
            rdkafka::ClientConfig::new().set("test.mock.num.brokers", "1").create()?;
        let mock = producer.client().mock_cluster().ok_or("librdkafka has no mock cluster")?;
        mock.create_topic(topic, 2, 1)?;
        let brokers = mock.bootstrap_servers();
        drop(mock);
        // The job's last commit comes after its listeners are gone, and needs the mock still.
        let producer = &*Box::leak(Box::new(producer));
        self.feed(samples, move |sample| {
            producer
                .send(BaseRecord::<(), _>::to(topic).payload(sample))
                .map_err(|(error, _)| error)?;
            Ok(producer.flush(Duration::from_secs(10))?)
        });
        Ok((brokers, topic.into()))
    }

    /// `address`, or else that of a loopback server that sends the samples.
    pub fn server_or(
        &self,
        address: Option<(String, u16)>,
        samples: &'static [&'static str],
    ) -> Result<(String, u16), BoxError> {
        if let Some(address) = address {
            return Ok(address);
        }
        let server = TcpListener::bind("127.0.0.1:0")?;
        let address = server.local_addr()?;
        let mut client = None;
        self.feed(samples, move |sample| {
            let connection = match &mut client {
                Some(connection) => connection,
                None => client.insert(server.accept()?.0),
            };
            Ok(connection.write_all(sample.as_bytes())?)
        });
        Ok((address.ip().to_string(), address.port()))
    }
}
