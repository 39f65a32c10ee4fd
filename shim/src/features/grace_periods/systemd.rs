//! What we ask of systemd, over the system bus. Nothing here reloads it, since a reload can take GPUs from containers.

use std::io;
use std::path::Path;
use std::time::Duration;

use futures_util::TryStreamExt;
use futures_util::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;
use zbus::{
    Connection, DynamicType, Message, MessageStream, OwnedObjectPath, OwnedVariant, Type, message,
};

use super::units::{ALL_TARGETS, Scope, UNIT_DIR};

const NAME: &str = "org.freedesktop.systemd1";
const PATH: &str = "/org/freedesktop/systemd1";
const MANAGER: &str = "org.freedesktop.systemd1.Manager";
const UNIT: &str = "org.freedesktop.systemd1.Unit";
const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot talk to systemd: {0}")]
    Bus(#[from] Box<zbus::Error>),
    #[error("systemd does not answer")]
    Timeout,
    #[error("the runtime is down, so its unit is not known")]
    NoRuntime,
    #[error("cannot write in {UNIT_DIR}: {0}")]
    Files(#[from] io::Error),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Found {
    NoScope,
    Stock,
    WithDropIn,
}

/// To a request that is on its way.
pub type Answer = BoxFuture<'static, Result<(), Error>>;

pub struct Systemd {
    bus: Connection,
    pub default_timeout: Duration,
}

async fn bounded<T>(work: impl Future<Output = zbus::Result<T>>) -> Result<T, Error> {
    Ok(tokio::time::timeout(TIMEOUT, work)
        .await
        .map_err(|_| Error::Timeout)?
        .map_err(Box::new)?)
}

impl Systemd {
    pub async fn connect() -> Result<Self, Error> {
        let mut systemd = Self {
            bus: bounded(Connection::system()).await?,
            default_timeout: Duration::MAX,
        };
        systemd.default_timeout =
            Duration::from_micros(systemd.get(PATH, MANAGER, "DefaultTimeoutStopUSec").await?);
        Ok(systemd)
    }

    /// They start at once, whatever they are ordered after, so no scope ever waits for them.
    pub async fn start_targets(&self) -> Result<(), Error> {
        for target in ALL_TARGETS {
            self.manager("StartUnit", &(target, "ignore-dependencies"))
                .await?;
        }
        Ok(())
    }

    /// systemd finds drop-ins through a cache of its directories, which it refreshes when it looks for a new name.
    ///
    /// That takes milliseconds, so this returns as soon as the request is in the bus's socket. Each runc is a new client
    /// of the same bus, which has read our request by the time that it has greeted runc. systemd serves the bus in order.
    ///
    /// Poll the answer: until then, it holds up the whole connection.
    pub async fn refresh(&self) -> Result<Answer, Error> {
        let name = format!("criscope-refresh-{:x}.target", fastrand::u64(..));
        let request = Message::method_call(PATH, "LoadUnit")
            .destination(NAME)
            .interface(MANAGER)
            .build(&(name,))
            .map_err(Box::new)?;
        let answer = self.answer_to(&request);
        bounded(self.bus.send(&request)).await?;
        Ok(answer)
    }

    /// Call this before `request` is sent.
    fn answer_to(&self, request: &Message) -> Answer {
        let serial = request.primary_header().serial_num();
        let mut messages = MessageStream::from(&self.bus);
        Box::pin(bounded(async move {
            while let Some(message) = messages.try_next().await? {
                if message.header().reply_serial() == Some(serial) {
                    return match message.message_type() {
                        message::Type::Error => Err(message.into()),
                        _ => Ok(()),
                    };
                }
            }
            Err(io::Error::from(io::ErrorKind::UnexpectedEof).into())
        }))
    }

    pub async fn service_of(&self, pid: u32) -> Option<String> {
        let unit = self.manager("GetUnitByPID", &(pid,)).await.ok()?;
        self.get::<String>(unit.as_str(), UNIT, "Id")
            .await
            .ok()
            .filter(|name| name.ends_with(".service"))
    }

    pub async fn find(&self, scope: &Scope) -> Result<Found, Error> {
        let unit = match self.manager("GetUnit", &(scope.to_string(),)).await {
            Err(Error::Bus(error)) if error.to_string().contains("NoSuchUnit") => {
                return Ok(Found::NoScope);
            }
            unit => unit?,
        };
        // A scope that has ended stays loaded for as long as another is ordered against it.
        if self
            .get::<String>(unit.as_str(), UNIT, "ActiveState")
            .await?
            != "active"
        {
            return Ok(Found::NoScope);
        }
        let loaded: Vec<String> = self.get(unit.as_str(), UNIT, "DropInPaths").await?;
        let ours = scope.drop_in(Path::new(UNIT_DIR));
        Ok(if loaded.iter().any(|path| Path::new(path) == ours) {
            Found::WithDropIn
        } else {
            Found::Stock
        })
    }

    async fn manager(
        &self,
        method: &str,
        body: &(impl Serialize + DynamicType),
    ) -> Result<OwnedObjectPath, Error> {
        self.call(PATH, MANAGER, method, body).await
    }

    async fn get<T>(&self, path: &str, interface: &str, property: &str) -> Result<T, Error>
    where
        T: TryFrom<OwnedVariant, Error: Into<zbus::Error>>,
    {
        let value: OwnedVariant = self
            .call(
                path,
                "org.freedesktop.DBus.Properties",
                "Get",
                &(interface, property),
            )
            .await?;
        T::try_from(value).map_err(|error| Box::new(error.into()).into())
    }

    async fn call<T: DeserializeOwned + Type>(
        &self,
        path: &str,
        interface: &str,
        method: &str,
        body: &(impl Serialize + DynamicType),
    ) -> Result<T, Error> {
        bounded(async {
            self.bus
                .call_method(Some(NAME), path, Some(interface), method, body)
                .await?
                .body()
                .deserialize()
        })
        .await
    }
}
