//! What makes the main loop reload or stop: signals, and a panic in a thread that it cannot do without.

use anyhow::{Result, anyhow};
use nvmelag_linux::threads;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

/// The daemon keeps running if one of these threads panics. After any other's, the daemon puts the NICs back
/// and exits, to be started again.
const DISPENSABLE: [&str; 9] = [
    "observer",
    "counters",
    "drive-health",
    "audit",
    "recorder",
    "history",
    "answer",
    "scrape",
    nvmelag_linux::timed_task::TimedTask::THREAD,
];

/// What makes the main loop reload or stop.
pub enum Order {
    Reload,
    Stop(Result<()>),
}

pub fn listen() -> Result<UnboundedReceiver<Order>> {
    let (orders, incoming) = unbounded_channel();
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP, SIGXFSZ])?;
    let by_signal = orders.clone();
    threads::spawn("signals", move || {
        for signal in signals.forever() {
            let order = match signal {
                // Caught only so that a file at its size limit gives an error, and does not kill.
                SIGXFSZ => continue,
                SIGHUP => Order::Reload,
                _ => Order::Stop(Ok(())),
            };
            let _ = by_signal.send(order);
        }
    });
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !std::thread::current().name().is_some_and(|name| DISPENSABLE.contains(&name)) {
            let _ =
                orders.send(Order::Stop(Err(anyhow!("a thread has panicked, which is a bug in nvmelag"))));
        }
        report(panic);
    }));
    Ok(incoming)
}
