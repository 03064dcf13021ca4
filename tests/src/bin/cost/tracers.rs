//! What each tracer's BPF programs cost a request, against biolatency's in the same round.

use std::collections::BTreeMap;

use nvmelag_tests::{Background, Signal, fio, number, wait_until};

use crate::{bpf, spread};

/// Under `--detail auto`, this long holds exactly one of the samples that a calm host gets.
const SAMPLING_PERIOD_SECONDS: u32 = 41;

#[derive(Clone, Copy)]
pub enum Tool {
    Nothing,
    Command(&'static str),
    /// A command whose cost comes and goes. It is measured over a whole period, once its start is over.
    Sampling(&'static str),
    /// Programs on the three tracepoints that stages need, which do nothing or only read the clock.
    Floor {
        reads_clock: bool,
    },
}

/// The others are judged against the first.
pub const TOOLS: [(&str, Tool); 7] = [
    ("biolatency", Tool::Command("stdbuf -oL biolatency")),
    ("nvmelag full", Tool::Command("nvmelag trace")),
    ("nvmelag auto", Tool::Sampling("nvmelag trace --detail auto")),
    ("nvmelag totals", Tool::Command("nvmelag trace --detail totals")),
    ("no tracer", Tool::Nothing),
    ("three empty probes", Tool::Floor { reads_clock: false }),
    ("three clock reads", Tool::Floor { reads_clock: true }),
];

/// What to measure on.
pub struct Bench<'a> {
    pub disk: &'a str,
    /// Options of fio.
    pub load: &'a str,
    /// What a nanosecond of the kernel's clock stands for.
    pub unit: &'a str,
    pub rounds: usize,
}

struct Cost {
    /// BPF nanoseconds per I/O, by program.
    programs: BTreeMap<String, f64>,
    iops: f64,
}

impl Cost {
    /// An NVMe target in the same kernel is another host's work.
    fn ns(&self) -> f64 {
        self.programs.values().sum::<f64>() - self.ns_at_target()
    }

    fn ns_at_target(&self) -> f64 {
        self.programs.iter().filter(|(name, _)| name.starts_with("lag_target")).map(|(_, ns)| ns).sum()
    }
}

impl Bench<'_> {
    fn measure(&self, tool: Tool) -> Cost {
        let (mut tracer, mut _floor) = (None, None);
        match tool {
            Tool::Nothing => {}
            Tool::Command(command) | Tool::Sampling(command) => {
                let tracer = tracer.insert(Background::start(command));
                wait_until("the tracer", || (tracer.stderr() + &tracer.stdout().concat()).contains("racing"));
            }
            Tool::Floor { reads_clock } => {
                let tracepoints = [c"block_io_start", c"block_rq_issue", c"block_rq_complete"];
                _floor = Some(tracepoints.map(|tracepoint| bpf::attach_floor(tracepoint, reads_clock)));
            }
        }
        let read_for = |seconds| fio(self.disk, &format!("{} --time_based --runtime={seconds}", self.load));
        let mut seconds = 2;
        if matches!(tool, Tool::Sampling(_)) {
            read_for(3);
            seconds = SAMPLING_PERIOD_SECONDS;
        }
        let process = tracer.as_ref().map_or(std::process::id(), Background::id);
        let before = bpf::run_times(process);
        let reads = &read_for(seconds)["read"];
        let mut programs = bpf::run_times(process);
        for (name, ns) in &mut programs {
            *ns = (*ns - before.get(name).unwrap_or(&0.0)) / number(&reads["total_ios"]);
        }
        if let Some(tracer) = &mut tracer {
            tracer.stop(Signal::INT);
        }
        Cost { programs, iops: number(&reads["iops"]) }
    }

    pub fn compare(&self, tools: &[(&str, Tool)]) {
        let _statistics = bpf::enable_statistics();
        println!("Medians of {} interleaved rounds, with the least and the most.", self.rounds);
        let round = |_| tools.iter().map(|&(_, tool)| self.measure(tool)).collect();
        let rounds: Vec<Vec<Cost>> = (0..self.rounds).map(round).collect();
        let column = |value: &dyn Fn(&[Cost]) -> f64, decimals| {
            spread(rounds.iter().map(|round| value(round)).collect(), decimals)
        };
        println!("{:<24}{:<30}{:<24}IOPS", "", format!("{} per I/O", self.unit), "against biolatency");
        for (index, (name, _)) in tools.iter().enumerate() {
            let cost = column(&|round| round[index].ns(), 0);
            let ratio = column(&|round| round[index].ns() / round[0].ns(), 2);
            println!("{name:<24}{cost:<30}{ratio:<24}{}", column(&|round| round[index].iops, 0));
            if rounds[0][index].ns_at_target() > 0.0 {
                let ratio = column(&|round| round[index].ns_at_target() / round[0].ns(), 2);
                println!(
                    "{:<24}{:<30}{ratio}",
                    "at the target",
                    column(&|round| round[index].ns_at_target(), 0)
                );
            }
            for (program, _) in rounds[0][index].programs.iter().filter(|(_, ns)| **ns >= 1.0) {
                println!("  {program:<22}{}", column(&|round| round[index].programs[program], 0));
            }
        }
    }
}
