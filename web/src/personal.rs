//! The console of `hostler web`: on loopback, and with its user's own credentials.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Instant;

use axum::serve::ListenerExt;
use hostler_client::Client;
use tokio::net::TcpListener;

use crate::links::Links;
use crate::{Audience, Console};

pub struct PersonalServer {
    console: Arc<Console>,
    listener: TcpListener,
    links: Links,
    port: u16,
}

impl PersonalServer {
    /// The port 0 stands for any free one.
    pub async fn bind(client: Client, port: u16) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
        let (port, links) = (listener.local_addr()?.port(), Links::default());
        Ok(Self {
            console: Console::new(client, Audience::Personal { port, links: links.clone() }),
            listener,
            links,
            port,
        })
    }

    /// Returns what makes a new link, also while the console is being served. The secret is in the fragment, which a
    /// browser sends to no server and puts in no `Referer`.
    pub fn link_maker(&self) -> impl Fn() -> String + use<> {
        let (links, port) = (self.links.clone(), self.port);
        move || format!("http://127.0.0.1:{port}/sign-in#{}", links.issue(Instant::now()))
    }

    pub async fn serve(self) -> io::Result<()> {
        axum::serve(self.listener.tap_io(|stream| drop(stream.set_nodelay(true))), self.console.router())
            .await
    }
}
