//! What `cargo xtask fuzz` runs. Each function parses its input and acts on none of it, and panics
//! if the parser breaks a promise. The inputs in `fuzz/seeds` also run as a test.

use std::path::Path;
use std::sync::LazyLock;

use bytes::{Bytes, BytesMut};
use serde_json::value::RawValue;

use crate::config::Markers;
use crate::config::{self, Config};
use crate::daemon::Framing;
use crate::protocol::*;
use crate::source::platform::parse;

/// The bytes of one connection.
pub fn request(stream: &[u8]) {
    let whole = frames(stream, stream.len().max(1));
    assert_eq!(whole, frames(stream, 7), "framing depends on the reads");
    for frame in whole.iter().flatten() {
        match Request::parse(frame) {
            Err((id, error)) => respond(id, &error),
            Ok(request) => PARAMS.iter().for_each(|params| params(&request)),
        }
    }
}

const PARAMS: &[fn(&Request)] = &[
    params::<AdoptParams>,
    params::<CheckParams>,
    params::<HistoryParams>,
    params::<UsageParams>,
    params::<LeaksParams>,
    params::<ListParams>,
    params::<MetricsParams>,
    params::<PingParams>,
    params::<ReapParams>,
    params::<SubscribeParams>,
    params::<SweepParams>,
    params::<WaitParams>,
];

fn frames(stream: &[u8], read_bytes: usize) -> Vec<Result<Bytes, RpcError>> {
    let (mut framing, mut buffer, mut frames) = (Framing::default(), BytesMut::new(), Vec::new());
    for read in stream.chunks(read_bytes) {
        buffer.extend_from_slice(read);
        frames.extend(std::iter::from_fn(|| framing.decode(&mut buffer)));
    }
    frames.extend(framing.finish(&mut buffer));
    frames
}

/// Params that are accepted mean the same after our own client has sent them.
fn params<M: Method>(request: &Request) {
    if request.method != M::NAME {
        return;
    }
    match request.params::<M>() {
        Err(error) => respond(request.id.unwrap_or(RawValue::NULL), &error),
        Ok(params) => {
            params.patience();
            let sent = encode_request(&params).unwrap();
            let received: M = Request::parse(sent.as_bytes()).unwrap().params().unwrap();
            assert_eq!(encode_request(&received).unwrap(), sent);
        }
    }
}

/// A response is one short line of JSON, whatever it quotes.
fn respond(id: &RawValue, error: &RpcError) {
    let response = encode_response(id, Err(error));
    serde_json::from_str::<&RawValue>(&response).unwrap();
    assert!(response.len() < 8 << 10 && !response.contains('\n'));
}

/// A configuration file. The daemon can start with one that is accepted.
pub fn config(file: &[u8]) {
    match config::parse(Path::new("file"), file) {
        Ok(config) => {
            Markers::new(&config.markers, [1, 1]).unwrap();
            config.assistants();
            assert!(config.startup.limits.ring_bytes.is_power_of_two());
        }
        Err(error) => {
            let message = error.to_string();
            assert!(message.starts_with("file:") && !message.contains(char::is_control));
        }
    }
}

/// Any file of procfs, and also the name that a process gives itself.
pub fn table(file: &[u8]) {
    static MARKERS: LazyLock<Markers> =
        LazyLock::new(|| Markers::new(&Config::default().markers, [1, 1]).unwrap());
    parse::Stat::parse(file);
    parse::credentials(file);
    parse::cgroup_path(file);
    parse::mounts(&String::from_utf8_lossy(file)).for_each(drop);
    for entry in MARKERS.select(file) {
        assert!(entry.contains(&b'=') && !entry.contains(&0));
    }

    let name = &file[..file.len().min(15)];
    let stat = [b"7 (", name, b") S 4", " 9".repeat(48).as_bytes()].concat();
    let stat = parse::Stat::parse(&stat).unwrap();
    assert_eq!((stat.state, stat.ppid, stat.threads), (b'S', 4, 9));
}

#[test]
fn the_seeds_and_findings_pass() {
    let seeds = Path::new(env!("CARGO_MANIFEST_DIR")).join("../fuzz/seeds");
    let targets = [
        ("request", request as fn(&[u8])),
        ("config", config),
        ("table", table),
    ];
    for (name, target) in targets {
        for seed in seeds.join(name).read_dir().unwrap() {
            let path = seed.unwrap().path();
            println!("{}", path.display());
            target(&std::fs::read(path).unwrap());
        }
    }
}
