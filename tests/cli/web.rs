//! An HTTP server of a test's own, on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use tokio_rustls::rustls::{ServerConfig, ServerConnection, StreamOwned};

#[derive(Clone, Debug)]
pub struct Call {
    /// Such as `GET /a?b=c`.
    pub line: String,
    pub headers: Vec<String>,
    pub body: String,
}

pub struct Web {
    pub url: String,
    calls: Arc<Mutex<Vec<Call>>>,
}

/// A whole response. Each of the headers ends in a line break.
pub fn reply(status: u16, headers: &str, body: &str) -> String {
    format!(
        "HTTP/1.1 {status} X\r\n{headers}Content-Length: {}\r\nConnection: close\r\n\r\n{body}",
        body.len()
    )
}

type Answer = dyn Fn(&Call, usize) -> Option<String> + Send + Sync;

impl Web {
    /// `answer` is also told how many calls with that line came before. With `None`, the caller is left waiting.
    pub fn start(answer: impl Fn(&Call, usize) -> Option<String> + Send + Sync + 'static) -> Self {
        Self::with(None, Arc::new(answer))
    }

    pub fn with(tls: Option<Arc<ServerConfig>>, answer: Arc<Answer>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url =
            format!("http{}://{}", if tls.is_some() { "s" } else { "" }, listener.local_addr().unwrap());
        let calls = Arc::new(Mutex::new(Vec::new()));
        let web = Self { url, calls: calls.clone() };
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (tls, answer, calls) = (tls.clone(), answer.clone(), calls.clone());
                std::thread::spawn(move || match tls {
                    Some(tls) => {
                        serve(StreamOwned::new(ServerConnection::new(tls).unwrap(), stream), &*answer, &calls)
                    }
                    None => serve(stream, &*answer, &calls),
                });
            }
        });
        web
    }

    pub fn calls(&self) -> Vec<Call> {
        self.calls.lock().unwrap().clone()
    }

    pub fn lines(&self) -> Vec<String> {
        self.calls().into_iter().map(|call| call.line).collect()
    }
}

fn serve(stream: impl Read + Write, answer: &Answer, calls: &Mutex<Vec<Call>>) -> Option<()> {
    let mut stream = BufReader::new(stream);
    let mut head = (&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let (line, headers) = (head.next()?.trim_end_matches(" HTTP/1.1").to_owned(), head.collect::<Vec<_>>());
    let length = headers.iter().find_map(|header| header.strip_prefix("content-length: ")?.parse().ok());
    let mut body = String::new();
    (&mut stream).take(length.unwrap_or(0)).read_to_string(&mut body).ok()?;
    let call = Call { line, headers, body };
    let before = calls.lock().unwrap().iter().filter(|earlier| earlier.line == call.line).count();
    calls.lock().unwrap().push(call.clone());
    match answer(&call, before) {
        Some(response) => {
            stream.get_mut().write_all(response.as_bytes()).and_then(|()| stream.get_mut().flush()).ok()
        }
        None => stream.read(&mut [0]).ok().map(drop),
    }
}
