//! An HTTP proxy on loopback, which lets a test see requests, and refuse, delay or cut them.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

pub enum Verdict {
    Pass,
    Refuse,
    /// The response breaks off after this many bytes of its body. It has no entity tag, so `object_store` does not resume it.
    Cut(usize),
    /// Neither side sees this header.
    Without(&'static str),
}

/// `decide` gets each request's line and headers in lower case. It returns the proxy's own URL.
pub fn start(server: &str, decide: impl Fn(&str) -> Verdict + Send + Sync + 'static) -> String {
    let (listener, decide) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(decide));
    let (url, server) = (format!("http://{}", listener.local_addr().unwrap()), server.replace("http://", ""));
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let (server, decide) = (server.clone(), Arc::clone(&decide));
            std::thread::spawn(move || serve(client, &server, &*decide));
        }
    });
    url
}

fn serve(mut client: TcpStream, server: &str, decide: &dyn Fn(&str) -> Verdict) -> io::Result<()> {
    let (head, body) = read_message(&client, true)?;
    let verdict = decide(&head.to_lowercase());
    let dropped = match verdict {
        Verdict::Refuse => {
            return client.write_all(b"HTTP/1.1 403 No\r\nconnection: close\r\ncontent-length: 0\r\n\r\n");
        }
        Verdict::Without(header) => Some(header),
        Verdict::Cut(_) => Some("etag"),
        Verdict::Pass => None,
    };
    let mut upstream = TcpStream::connect(server)?;
    write_message(&mut upstream, &head, dropped, &body)?;
    let (head, mut body) = read_message(&upstream, false)?;
    if let Verdict::Cut(len) = verdict {
        body.truncate(len);
    }
    write_message(&mut client, &head, dropped, &body)
}

/// A response ends with its connection.
fn read_message(stream: &TcpStream, is_request: bool) -> io::Result<(String, Vec<u8>)> {
    let (mut reader, mut head, mut body) = (BufReader::new(stream), String::new(), Vec::new());
    while reader.read_line(&mut head)? > 2 {}
    let stated = head.lines().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
    reader.take(if is_request { stated.unwrap_or(0) } else { u64::MAX }).read_to_end(&mut body)?;
    Ok((head, body))
}

fn write_message(stream: &mut TcpStream, head: &str, dropped: Option<&str>, body: &[u8]) -> io::Result<()> {
    let is_kept = |line: &&str| {
        let name = line.split(':').next().unwrap().to_lowercase();
        !line.is_empty() && name != "connection" && Some(&*name) != dropped
    };
    let head = head.lines().filter(is_kept).collect::<Vec<_>>().join("\r\n");
    stream.write_all(format!("{head}\r\nconnection: close\r\n\r\n").as_bytes())?;
    stream.write_all(body)
}
