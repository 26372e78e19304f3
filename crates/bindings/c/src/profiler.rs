//! The profiler, which the whole process shares. Its trace is for Chrome's `about:tracing` or Perfetto.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use once_cell::sync::Lazy;
use parking_lot::Mutex;
use remx::cuda::nvtx;
use remx::operator::{Hint, Table};
use remx::profile::{self, Kind, Subject};
use remx::profile_report::{self, SORT_KEYS, Totals};

use crate::prelude::*;

#[derive(Attrs)]
struct Config {
    /// Where the trace goes.
    #[attr(default = String::from("profile.json"))]
    filename: String,
    /// Record all of the next three.
    #[attr(default = false)]
    profile_all: bool,
    /// Record the operators of graphs.
    #[attr(default = true)]
    profile_symbolic: bool,
    /// Record the operators that are called on arrays.
    #[attr(default = true)]
    profile_imperative: bool,
    /// Record the bytes in use.
    #[attr(default = true)]
    profile_memory: bool,
    /// Save the trace while the profiler runs, and when it stops.
    #[attr(default = true)]
    continuous_dump: bool,
    /// The seconds between those saves.
    #[attr(default = 1.0)]
    dump_period: f64,
    /// It has to be `worker`.
    profile_process: Option<String>,
    _profile_api: Hint,
    _aggregate_stats: Hint,
}

struct Session {
    config: Config,
    is_running: bool,
    is_paused: bool,
    has_saver: bool,
}

static SESSION: Lazy<Mutex<Session>> = Lazy::new(|| {
    let config = Config::read(&Attrs::default()).expect("every option has a default");
    Mutex::new(Session { config, is_running: false, is_paused: false, has_saver: false })
});

impl Session {
    fn is_active(&self) -> bool {
        self.is_running && !self.is_paused
    }

    fn keeps_saving(&self) -> bool {
        self.is_running && self.config.continuous_dump
    }

    fn apply(&mut self) -> Result {
        let Config { profile_all, profile_imperative, profile_symbolic, profile_memory, .. } = self.config;
        let subjects = [
            (Subject::Eager, profile_imperative),
            (Subject::Graph, profile_symbolic),
            (Subject::Memory, profile_memory),
        ];
        let watched = subjects.into_iter().filter(|&(_, is_on)| self.is_active() && (is_on || profile_all));
        profile::watch(&Vec::from_iter(watched.map(|(subject, _)| subject)));
        if self.keeps_saving() && !self.has_saver {
            thread::Builder::new().name("remx-profiler".into()).spawn(keep_saving)?;
            self.has_saver = true;
        }
        Ok(())
    }

    fn save(&self, clear: bool) -> Result {
        let trace = profile_report::trace(clear);
        remx::io::write_atomically(self.config.filename.as_ref(), |file| Ok(file.write_all(trace.as_bytes())?))
    }
}

fn keep_saving() {
    let mut cost = Duration::ZERO;
    loop {
        let period = Duration::try_from_secs_f64(SESSION.lock().config.dump_period).unwrap_or(Duration::MAX);
        // The whole file is written each time, so a long trace is saved less often.
        thread::sleep(period.max(50 * cost));
        let mut session = SESSION.lock();
        if !session.keeps_saving() {
            session.has_saver = false;
            return;
        }
        let start = Instant::now();
        // Stopping saves too, and that call reports what is wrong.
        _ = session.save(false);
        cost = start.elapsed();
    }
}

/// Sets the options, and returns the others to their defaults.
///
/// `filename` is where the trace goes. `profile_imperative`, `profile_symbolic` and `profile_memory` choose what is
/// recorded, and `profile_all` turns all on. `continuous_dump` saves the trace every `dump_period` seconds, and when
/// the profiler stops. The totals that `aggregate_stats` asks for are always kept, and `profile_api` has nothing to
/// record.
pub fn MXSetProfilerConfig(_num_params: c_int, keys: list![&str; num_params], vals: list![&str; num_params]) -> Result {
    let known = Vec::from_iter(Config::ATTRS.iter().map(|info| info.name));
    if let Some(key) = keys.iter().find(|key| !known.contains(key)) {
        bail!("there is no option '{key}'. The options are {}", known.join(", "));
    }
    let config = Config::read(&attrs_of(keys, vals))?;
    ensure!(config.dump_period > 0.0, "dump_period is {}, but needs to be positive", config.dump_period);
    let process = config.profile_process.as_deref().unwrap_or("worker");
    ensure!(process == "worker", "profile_process is '{process}', but remx has only workers to profile");
    let mut session = SESSION.lock();
    session.config = config;
    session.apply()
}

/// Starts the profiler (1) or stops it (0).
pub fn MXSetProfilerState(state: c_int) -> Result {
    ensure!(matches!(state, 0 | 1), "state is {state}, but needs to be 0 or 1");
    let mut session = SESSION.lock();
    let saves = state == 0 && session.keeps_saving();
    session.is_running = state == 1;
    session.is_paused = false;
    session.apply()?;
    if saves { session.save(false) } else { Ok(()) }
}

/// Records nothing while `paused`.
pub fn MXProfilePause(paused: c_int) -> Result {
    let mut session = SESSION.lock();
    session.is_paused = paused != 0;
    session.apply()
}

/// Saves the trace so far. If `finished`, the profiler stops, and its next trace starts empty.
pub fn MXDumpProfile(finished: c_int) -> Result {
    let mut session = SESSION.lock();
    session.is_running &= finished == 0;
    session.apply()?;
    session.save(false)?;
    // The events go only once they are safe in the file.
    profile::events(finished != 0);
    Ok(())
}

/// The totals as a table, longest first. `reset` starts them afresh.
pub fn MXAggregateProfileStatsPrint(out_str: Out<Text>, reset: c_int) -> Result {
    MXAggregateProfileStatsPrintEx(out_str, reset, 0, 0, 0)
}

/// The totals as a table (`format` 0) or as JSON (1), sorted by their sum (`sort_by` 0), average (1), minimum (2),
/// maximum (3) or count (4). Times are in milliseconds, and counters in thousands.
pub fn MXAggregateProfileStatsPrintEx(
    out_str: Out<Text>,
    reset: c_int,
    format: c_int,
    sort_by: c_int,
    ascending: c_int,
) -> Result {
    ensure!(matches!(format, 0 | 1), "format is {format}, but needs to be 0 or 1");
    let Some(key) = SORT_KEYS.get(sort_by as usize) else { bail!("sort_by is {sort_by}, but needs to be from 0 to 4") };
    let totals = Totals::take(reset != 0, key, ascending != 0)?;
    out_str.set(lend_text(&if format == 0 { totals.table() } else { totals.json() }))
}

/// Something of the caller's own that the profiler shows under a category.
pub struct Profile {
    category: String,
    name: String,
    role: Role,
}

enum Role {
    Domain,
    /// When it began, if it has, and the range that NVIDIA's profilers see.
    Duration(Mutex<Option<(f64, Option<nvtx::Range>)>>),
    Counter(AtomicI64),
}

impl Object for Profile {}

impl Profile {
    fn member(&self, name: &str, role: Role) -> Result<Self> {
        ensure!(matches!(self.role, Role::Domain), "'{}' is not a domain", self.name);
        Ok(Self { category: self.name.clone(), name: name.into(), role })
    }

    fn record(&self, kind: Kind, start: f64, value: f64) -> Result {
        if SESSION.lock().is_active() {
            profile::record((kind, self.category.as_str().into(), self.name.as_str().into()), start, value);
        }
        Ok(())
    }

    fn counter(&self) -> Result<&AtomicI64> {
        let Role::Counter(value) = &self.role else { bail!("'{}' is not a counter", self.name) };
        Ok(value)
    }
}

/// A category for tasks, frames, counters and markers.
pub fn MXProfileCreateDomain(domain: &str, out: Out<Handle<Profile>>) -> Result {
    out.set(Handle::new(Profile { category: String::new(), name: domain.into(), role: Role::Domain }))
}

/// Work that is timed from `MXProfileDurationStart` to `MXProfileDurationStop`.
pub fn MXProfileCreateTask(domain: &Profile, task_name: &str, out: Out<Handle<Profile>>) -> Result {
    out.set(Handle::new(domain.member(task_name, Role::Duration(Mutex::default()))?))
}

/// A task that is one round of something that repeats, such as a batch.
pub fn MXProfileCreateFrame(domain: &Profile, frame_name: &str, out: Out<Handle<Profile>>) -> Result {
    MXProfileCreateTask(domain, frame_name, out)
}

/// A task that belongs to no domain.
pub fn MXProfileCreateEvent(event_name: &str, out: Out<Handle<Profile>>) -> Result {
    let role = Role::Duration(Mutex::default());
    out.set(Handle::new(Profile { category: "event".into(), name: event_name.into(), role }))
}

/// An integer whose changes are recorded. It starts at zero.
pub fn MXProfileCreateCounter(domain: &Profile, counter_name: &str, out: Out<Handle<Profile>>) -> Result {
    out.set(Handle::new(domain.member(counter_name, Role::Counter(AtomicI64::new(0)))?))
}

/// Frees a domain, a task, a frame, an event or a counter.
pub fn MXProfileDestroyHandle(frame_handle: Owned<Profile>) -> Result {
    frame_handle.free()
}

/// Starts the clock of a task, a frame or an event.
pub fn MXProfileDurationStart(duration_handle: &Profile) -> Result {
    let Profile { name, role, .. } = duration_handle;
    let Role::Duration(began) = role else { bail!("'{name}' is not a task, a frame or an event") };
    let range = nvtx::Range::begin(name);
    *began.lock() = Some((profile::now(), range));
    Ok(())
}

/// Records the time since it was started.
pub fn MXProfileDurationStop(duration_handle: &Profile) -> Result {
    let Profile { name, role, .. } = duration_handle;
    let Role::Duration(began) = role else { bail!("'{name}' is not a task, a frame or an event") };
    let Some((start, _)) = began.lock().take() else { bail!("'{name}' was stopped, but not started") };
    duration_handle.record(Kind::Span, start, profile::now() - start)
}

/// Replaces the value of a counter.
pub fn MXProfileSetCounter(counter_handle: &Profile, value: u64) -> Result {
    counter_handle.counter()?.store(number(value, "value")?, Relaxed);
    counter_handle.record(Kind::Level, profile::now(), value as f64)
}

/// Adds to the value of a counter.
pub fn MXProfileAdjustCounter(counter_handle: &Profile, value: i64) -> Result {
    let level = counter_handle.counter()?.fetch_add(value, Relaxed).wrapping_add(value);
    counter_handle.record(Kind::Level, profile::now(), level as f64)
}

/// Records this moment, as one of the `thread`, of the `process`, or `global`. `task` and `marker` mean the thread.
pub fn MXProfileSetMarker(domain: &Profile, instant_marker_name: &str, scope: &str) -> Result {
    let reach = match scope {
        "thread" | "task" | "marker" => 0.0,
        "process" => 1.0,
        "global" => 2.0,
        _ => bail!("scope is '{scope}', but needs to be thread, task, marker, process or global"),
    };
    nvtx::mark(instant_marker_name);
    domain.member(instant_marker_name, Role::Domain)?.record(Kind::Mark, profile::now(), reach)
}
