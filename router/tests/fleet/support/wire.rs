//! A loopback port whose connections a test can freeze or cut.

use std::net::SocketAddr;

use tokio::{
    io::{AsyncRead, AsyncWrite, copy_bidirectional},
    net::TcpListener,
    sync::watch,
};
use tokio_util::task::AbortOnDropHandle;

use super::service::Wire;

/// Joins each connection to one from `dial`, for as long as `wire` allows.
pub(crate) async fn listen<T, F>(
    wire: watch::Receiver<Wire>,
    dial: impl Fn() -> F + Send + 'static,
) -> (SocketAddr, AbortOnDropHandle<()>)
where
    T: AsyncRead + AsyncWrite + Unpin + Send,
    F: Future<Output = Option<T>> + Send + 'static,
{
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let task = tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            near.set_nodelay(true).unwrap();
            let (mut wire, far) = (wire.clone(), dial());
            tokio::spawn(async move {
                let mut copying = std::pin::pin!(async {
                    copy_bidirectional(&mut near, &mut far.await?).await.ok()
                });
                while *wire.borrow_and_update() != Wire::Cut {
                    let is_up = *wire.borrow() == Wire::Up;
                    tokio::select! {
                        _ = &mut copying, if is_up => break,
                        changed = wire.changed() => if changed.is_err() { break },
                    }
                }
            });
        }
    });
    (address, AbortOnDropHandle::new(task))
}
