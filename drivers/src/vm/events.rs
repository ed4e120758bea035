//! libvirt's events, which the bindings offer only as raw C. An event carries nothing: it only wakes the caller.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::LazyLock;
use std::time::Duration;

use tokio::sync::Notify;
use virt::connect::Connect;
use virt::sys;

static GUEST_AGENT_CHANGED: Notify = Notify::const_new();
static CHANGED: Notify = Notify::const_new();

/// libvirt has one event loop a process, which must exist before the first connection.
static EVENT_LOOP: LazyLock<bool> = LazyLock::new(|| {
    let run = || {
        loop {
            if virt::event::event_run_default_impl().is_err() {
                std::thread::sleep(Duration::from_secs(1));
            }
        }
    };
    virt::event::event_register_default_impl().is_ok()
        && std::thread::Builder::new().name("libvirt-events".to_owned()).spawn(run).is_ok()
});

/// Whether events, and the keep-alives that share their loop, are at work.
pub(super) fn start_loop() -> bool {
    *EVENT_LOOP
}

/// Returns when a domain has started, stopped or paused, or the connection has closed.
pub async fn changed() {
    CHANGED.notified().await;
}

/// Returns when a guest's agent has come or gone. A guest can cause that as often as it likes.
pub async fn guest_agent_changed() {
    GUEST_AGENT_CHANGED.notified().await;
}

extern "C" fn on_lifecycle(
    _: sys::virConnectPtr,
    _: sys::virDomainPtr,
    _: c_int,
    _: c_int,
    _: *mut c_void,
) -> c_int {
    CHANGED.notify_one();
    0
}

extern "C" fn on_guest_agent(
    _: sys::virConnectPtr,
    _: sys::virDomainPtr,
    _: c_int,
    _: c_int,
    _: *mut c_void,
) -> c_int {
    GUEST_AGENT_CHANGED.notify_one();
    0
}

extern "C" fn on_close(_: sys::virConnectPtr, _: c_int, _: *mut c_void) {
    CHANGED.notify_one();
}

/// Registered callbacks hold references to their connection, so they must go before it can close.
pub(super) struct Subscription([c_int; 2]);

pub(super) fn subscribe(connect: &Connect) -> Subscription {
    let events: [(_, sys::virConnectDomainEventCallback); 2] = [
        (sys::VIR_DOMAIN_EVENT_ID_LIFECYCLE, Some(on_lifecycle)),
        (sys::VIR_DOMAIN_EVENT_ID_AGENT_LIFECYCLE, Some(on_guest_agent)),
    ];
    // SAFETY: the connection is open. libvirt declares one generic callback type and casts it back by the event
    // id, and the callbacks of both events take these arguments. No callback reads them.
    unsafe {
        sys::virConnectRegisterCloseCallback(connect.as_ptr(), Some(on_close), null_mut(), None);
        Subscription(events.map(|(event, callback)| {
            let generic = std::mem::transmute::<
                sys::virConnectDomainEventCallback,
                sys::virConnectDomainEventGenericCallback,
            >(callback);
            sys::virConnectDomainEventRegisterAny(
                connect.as_ptr(),
                null_mut(),
                event.cast_signed(),
                generic,
                null_mut(),
                None,
            )
        }))
    }
}

pub(super) fn unsubscribe(connect: &Connect, subscription: &Subscription) {
    // SAFETY: the connection has not been closed, and it is the one that was subscribed to.
    unsafe {
        sys::virConnectUnregisterCloseCallback(connect.as_ptr(), Some(on_close));
        for callback in subscription.0.into_iter().filter(|callback| *callback >= 0) {
            sys::virConnectDomainEventDeregisterAny(connect.as_ptr(), callback);
        }
    }
}
