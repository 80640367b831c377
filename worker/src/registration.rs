//! Keeps the worker's record in etcd, under a lease.
//!
//! Routers that know the worker do not depend on this, so no failure here is fatal: it is logged,
//! and tried again on the next member.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use drover_common::Backoff;
use drover_proto::etcd::{self, Connector, within_limit};
use drover_proto::v1::WorkerInfo;
use drover_proto::{Address, Registration};
use etcd_client::{Client, PutOptions};
use tokio::sync::watch;

use crate::worker::Status;
use crate::{Error, Worker};

const LEASE_SECONDS: i64 = 10;
const RENEW_EVERY: Duration = Duration::from_secs(2);

impl Worker {
    /// Stays registered at `address` until the worker begins to drain, and then withdraws.
    pub async fn register(
        &self,
        settings: &etcd::Settings,
        address: &Address,
    ) -> Result<(), Error> {
        let mut status = self.0.status.subscribe();
        let key = settings.worker_key(&status.borrow().info.id);
        let mut registrar = Registrar {
            connector: Connector::new(settings)?,
            key,
            address: address.to_string(),
            status: status.clone(),
            lease: None,
            backoff: Backoff::default(),
            failing: false,
            displaced: false,
        };
        tokio::select! {
            () = registrar.stay_registered() => {}
            _ = status.wait_for(|status| status.draining) => {}
        }
        // Revoking, unlike deleting the key, cannot remove the record of a successor with this id.
        if let Some((mut client, lease)) = registrar.lease
            && let Err(error) = within_limit(client.lease_revoke(lease)).await
        {
            tracing::warn!(%error, "cannot withdraw from etcd: the record will expire by itself");
        }
        Ok(())
    }
}

struct Registrar {
    connector: Connector,
    key: String,
    address: String,
    status: watch::Receiver<Status>,
    lease: Option<(Client, i64)>,
    backoff: Backoff,
    failing: bool,
    displaced: bool,
}

impl Registrar {
    async fn stay_registered(&mut self) {
        loop {
            match self.hold_a_lease().await {
                Ok(()) => tracing::warn!("the lease in etcd is gone: registering again"),
                Err(error) if !self.failing => {
                    tracing::warn!(member = self.connector.url(), %error, "cannot register in etcd: will keep trying");
                    self.failing = true;
                }
                Err(_) => {}
            }
            tokio::time::sleep(self.backoff.next_delay()).await;
        }
    }

    /// Takes a lease, writes the record and renews the lease, until etcd no longer knows it. An
    /// earlier lease is left to expire, since the key has moved to the new one.
    async fn hold_a_lease(&mut self) -> Result<(), etcd::Error> {
        let mut client = self.connector.connect().await?;
        let lease = within_limit(client.lease_grant(LEASE_SECONDS, None))
            .await?
            .id();
        self.lease = Some((client.clone(), lease));
        let (mut keeper, mut renewals) = within_limit(client.lease_keep_alive(lease)).await?;
        let mut written = None;
        loop {
            let info = Arc::clone(&self.status.borrow_and_update().info);
            if written.as_ref() != Some(&info) || !self.key_exists(&mut client, &info).await? {
                let record = Registration::new(&self.address, &info).to_json();
                let options = PutOptions::new().with_lease(lease);
                within_limit(client.put(&*self.key, record, Some(options))).await?;
                if written.replace(info).is_none() {
                    tracing::info!(key = self.key, address = self.address, "registered in etcd");
                }
            }
            let _ = tokio::time::timeout(RENEW_EVERY, self.status.changed()).await;
            within_limit(keeper.keep_alive()).await?;
            if within_limit(renewals.message())
                .await?
                .is_none_or(|renewal| renewal.ttl() <= 0)
            {
                return Ok(());
            }
            self.backoff.reset();
            self.failing = false;
        }
    }

    /// Whether the worker's key is still there. It can vanish while the lease lives, if it is
    /// deleted or another worker with this id took it and left. Such a worker's record is not
    /// overwritten, because that worker may be this one's successor.
    async fn key_exists(
        &mut self,
        client: &mut Client,
        info: &WorkerInfo,
    ) -> Result<bool, etcd::Error> {
        let found = within_limit(client.get(&*self.key, None)).await?;
        let Some(stored) = found.kvs().first() else {
            return Ok(false);
        };
        let other = Registration::from_json(stored.value())
            .ok()
            .filter(|record| record.incarnation != info.incarnation);
        let was_displaced = mem::replace(&mut self.displaced, other.is_some());
        if let Some(other) = other.filter(|_| !was_displaced) {
            tracing::warn!(
                id = info.id,
                address = other.address,
                "another worker has this id, so new routers will not find this one: give each its own --id"
            );
        }
        Ok(true)
    }
}
