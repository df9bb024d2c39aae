//! `sigverifyd guard`: sends a validator's traffic through the daemon while that works, and
//! around it otherwise.
//!
//! A connection never changes sides, and whoever gives one up says so. The guard chooses only
//! where new connections go. A daemon that is bypassed closes its connections, and those of a
//! dead one are reset by the [`Resetter`].
//!
//! Four times a second the guard asks the daemon and the validator how they are, lets the
//! [`Policy`] choose a target, sets whatever differs from it, and tells the daemon. A step that
//! fails is simply tried again in the next round.

mod addresses;
mod args;
mod daemon;
mod overrides;
mod policy;
pub(crate) mod resetter;
mod stake;
mod state_dir;
mod steering;
mod validator;

use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{mem, thread};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use tracing::{error, info, warn};

use super::interrupt::Interrupt;
use super::output::printable;
use super::remote::admin::Admin;
use crate::observe::guard::GuardReport;
use crate::observe::log;
pub(crate) use args::Args;
use args::Route;
use daemon::Daemon;
use policy::{Health, Policy, Target};
use resetter::Resetter;
use state_dir::StateDir;
pub(crate) use steering::PROBE_ADDRESS;
use steering::Steering;
use validator::Validator;

const ROUND: Duration = Duration::from_millis(250);

/// How long the steering outlasts a bypass. A sender that missed the daemon's CONNECTION_CLOSE
/// gets a reset a second later, in answer to a keep-alive, which Agave's clients send each second.
const LINGER: Duration = Duration::from_millis(2500);

/// How long a guard that is stopping tries to reach a validator that doesn't answer.
const UNDO_TIME: Duration = Duration::from_secs(10);

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let interrupt = Interrupt::catch_these(&[SIGINT, SIGTERM, SIGHUP])?;
    let routes = args.routes()?;
    overrides::check_flags(&args)?;
    let state = StateDir::lock(&args.state_dir)?;
    let mut guard = Guard::new(&args, &state, routes.clone())?;
    let _log = log::start(&Default::default())?;

    if let Some(earlier) = state.routes().filter(|earlier| *earlier != routes) {
        info!("undoing what a guard with other flags has left");
        let undone = Guard::new(&args, &state, earlier).and_then(|mut earlier| {
            earlier.has_diverted = true;
            earlier.stop()
        });
        if let Err(error) = undone {
            warn!("{error:#}");
        }
    }
    state.save_routes(&routes)?;

    while !interrupt.is_raised() {
        guard.round(false);
    }
    if let Err(error) = guard.stop() {
        error!(
            "could not undo everything; start the guard again, or restart the validator: {error:#}"
        );
        return Ok(ExitCode::FAILURE);
    }
    state.forget_routes();
    info!("stopped; traffic goes directly to the validator");
    Ok(ExitCode::SUCCESS)
}

/// What has gone wrong in one round.
#[derive(Default)]
struct Problems(Vec<String>);

impl Problems {
    /// Records an error, and returns whether there was none.
    fn passes(&mut self, result: anyhow::Result<()>) -> bool {
        let record = |error| self.0.push(printable(&format!("{error:#}")));
        result.map_err(record).is_ok()
    }
}

struct Guard<'a> {
    args: &'a Args,
    state: &'a StateDir,
    routes: Vec<Route>,
    admin: Admin,
    daemon: Daemon,
    steering: Steering,
    resetter: Resetter,
    policy: Policy,
    /// The run of the validator that was seen last.
    validator: Option<Validator>,
    has_diverted: bool,
    /// The state and the problems of the last round, which are not logged again.
    logged_target: Option<Target>,
    logged_problems: Problems,
}

impl<'a> Guard<'a> {
    fn new(args: &'a Args, state: &'a StateDir, routes: Vec<Route>) -> anyhow::Result<Self> {
        let admin = Admin::new(args.ledger()?)?;
        let daemon = Daemon::new(args, &routes)?;
        Ok(Self {
            steering: Steering::new(&routes, args.redirect_connected, daemon.address().ip())?,
            resetter: Resetter::new(&routes),
            policy: Policy::new(Instant::now()),
            validator: None,
            has_diverted: false,
            logged_target: None,
            logged_problems: Problems::default(),
            args,
            state,
            routes,
            admin,
            daemon,
        })
    }

    /// Takes at least [`ROUND`], and returns whether everything is now as it should be.
    fn round(&mut self, is_stopping: bool) -> bool {
        let (start, mut problems) = (Instant::now(), Problems::default());
        problems.passes(self.follow_validator());
        let is_usable = match &mut self.validator {
            Some(validator) => {
                problems.passes(validator.overrides.refresh());
                problems.passes(validator.ensure_usable(&self.admin))
                    && problems.passes(self.resetter.ensure_works())
            }
            None => false,
        };
        let (health, fitness) = self.daemon.look(self.validator.as_ref());
        problems.passes(fitness);

        let is_starting = self.validator.as_ref().is_some_and(Validator::is_starting);
        let target = if is_usable && !is_stopping {
            self.policy.step(health, is_starting, Instant::now())
        } else {
            self.policy.withdraw(Instant::now())
        };
        // The daemon gets its stake before its traffic, and loses its traffic before its stake.
        let is_set = problems.passes(self.set_traffic(target == Target::Diverted, health))
            & problems.passes(self.set_stake(target >= Target::Staked));
        if health != Health::Gone {
            problems.passes(self.report(&problems));
        }
        self.log(is_set.then_some(target), problems);
        thread::sleep(ROUND.saturating_sub(start.elapsed()));
        is_set
    }

    fn follow_validator(&mut self) -> anyhow::Result<()> {
        let start_time = self.admin.start_time()?;
        let validator = match &mut self.validator {
            Some(known) if known.start_time == start_time => known,
            known => {
                if known.is_some() {
                    info!("the validator has restarted");
                    self.state.forget_overrides();
                }
                let new = Validator::new(&self.admin, start_time, self.args, self.state)?;
                self.policy = Policy::new(Instant::now());
                known.insert(new)
            }
        };
        validator.follow(&self.admin, &self.routes)
    }

    fn set_traffic(&mut self, to_daemon: bool, health: Health) -> anyhow::Result<()> {
        self.has_diverted |= to_daemon;
        let resetter = self.resetter.ports().filter(|_| health == Health::Gone);
        let steered = self.steering.set(to_daemon, resetter);
        match &mut self.validator {
            Some(validator) if !self.routes[0].is_redirect() => {
                validator.advertise(&self.admin, &self.routes, to_daemon)
            }
            _ => steered,
        }
    }

    fn set_stake(&mut self, is_wanted: bool) -> anyhow::Result<()> {
        let Some(validator) = &mut self.validator else {
            return Ok(());
        };
        let daemon = self.daemon.known().filter(|_| is_wanted);
        validator.set_stake(&self.admin, daemon)
    }

    /// Tells the daemon how things stand, and keeps the resetter up to date with the answer.
    fn report(&mut self, problems: &Problems) -> anyhow::Result<()> {
        let validator = self.validator.as_ref();
        let redirects = self.routes.iter().filter(|route| route.is_redirect());
        let ports = |route: &Route| (route.validator.port(), route.daemon.port());
        let secret = self.daemon.report(GuardReport {
            diverted: self.steering.has_lease() || validator.is_some_and(Validator::advertises),
            problem: problems.0.first().map(|problem| format!("{problem:.500}")),
            steered_ports: redirects.map(ports).collect(),
            staked_for: validator.and_then(|validator| self.daemon.staked_for(validator)),
            packets: self.steering.counts(),
        })?;
        self.resetter.follow(secret);
        Ok(())
    }

    fn log(&mut self, reached: Option<Target>, problems: Problems) {
        let before = mem::replace(&mut self.logged_problems, problems);
        for problem in &self.logged_problems.0 {
            if !before.0.contains(problem) {
                warn!("{problem}");
            }
        }
        let Some(target) = reached.filter(|_| reached != self.logged_target) else {
            return;
        };
        self.logged_target = reached;
        match (target, self.daemon.known().map(|daemon| daemon.key)) {
            (Target::Diverted, Some(daemon)) => info!(%daemon, "traffic goes through the daemon"),
            (Target::Staked, Some(daemon)) => info!(
                %daemon,
                "the daemon has stake, but new senders go to the validator until it is ready"
            ),
            _ => info!("traffic goes directly to the validator, and the daemon has no stake"),
        }
    }

    fn stop(&mut self) -> anyhow::Result<()> {
        let start = Instant::now();
        let lingers = self.has_diverted && self.routes[0].is_redirect();
        let undone = loop {
            // A validator that has ended keeps no setting, so there is nothing to undo in it.
            let is_undone = self.round(true) && self.validator.is_some() || self.admin.is_closed();
            if is_undone && (!lingers || start.elapsed() >= LINGER) {
                break Ok(());
            } else if start.elapsed() >= UNDO_TIME {
                break Err(anyhow::anyhow!("{}", self.logged_problems.0.join("; ")));
            }
        };
        undone.and(self.steering.uninstall())
    }
}
