//! A scripted manager, which says whose each address is.

use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader, Read, Write},
    net::{IpAddr, SocketAddr, TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

use daemon::callers::{PodName, Question, Verdict};
use serde_json::json;

#[derive(Clone)]
pub(crate) struct Manager {
    address: SocketAddr,
    /// `None` while it closes every connection.
    verdicts: Arc<Mutex<Option<BTreeMap<IpAddr, Verdict>>>>,
}

pub(crate) fn own(name: &str) -> Verdict {
    Verdict::Own(PodName { namespace: "h1".into(), name: name.into() })
}

impl Manager {
    pub(crate) fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let manager =
            Self { address: listener.local_addr().unwrap(), verdicts: Arc::new(Some(BTreeMap::new()).into()) };
        let this = manager.clone();
        thread::spawn(move || {
            for stream in listener.incoming().map_while(Result::ok) {
                let this = this.clone();
                thread::spawn(move || {
                    let mut stream = BufReader::new(stream);
                    while this.reply(&mut stream).is_some() {}
                });
            }
        });
        manager
    }

    /// The flag that leads a server to it.
    pub(crate) fn flag(&self, refuses_strangers: bool) -> String {
        format!(
            "--callers={}",
            json!({"workspace": "a", "manager": self.address, "refusesStrangers": refuses_strangers})
        )
    }

    pub(crate) fn says(&self, address: &str, verdict: Verdict) {
        self.verdicts.lock().unwrap().get_or_insert_default().insert(address.parse().unwrap(), verdict);
    }

    /// It answers again once it is told what to say.
    pub(crate) fn stop(&self) {
        *self.verdicts.lock().unwrap() = None;
    }

    fn reply(&self, stream: &mut BufReader<TcpStream>) -> Option<()> {
        let head = Vec::from_iter(stream.lines().map_while(Result::ok).take_while(|line| !line.is_empty()));
        let mut body = vec![0; head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok())?];
        stream.read_exact(&mut body).ok()?;
        let verdicts = self.verdicts.lock().unwrap().clone()?;
        let judge = |question: Question| verdicts.get(&question.address).cloned().unwrap_or(Verdict::Nobody);
        let questions: Vec<Question> = serde_json::from_slice(&body).unwrap();
        let reply = json!(Vec::from_iter(questions.into_iter().map(judge))).to_string();
        let response = format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{reply}", reply.len());
        stream.get_mut().write_all(response.as_bytes()).ok()
    }
}
