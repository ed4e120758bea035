//! What goes wrong with hosts, links and the scheduler.

use hostler_drivers::vm::RunState;
use rand::RngExt;

use crate::world::World;

impl World {
    pub fn heal(&mut self, number: usize) {
        let (node, host) = (&mut self.nodes[number], &mut self.hosts.all[number]);
        node.is_heard = true;
        node.hears = true;
        node.has_peers = true;
        host.share_cut = None;
        host.is_full = false;
        host.is_blind = false;
        self.start_agent(number);
    }

    /// The scheduler dies or is cut off from all, and nothing else goes wrong.
    pub fn disturb_scheduler(&mut self) {
        match self.random.random_range(0..100) {
            0 => self.core = None,
            1 => self.nodes.iter_mut().for_each(|node| (node.is_heard, node.hears) = (false, false)),
            2 | 3 => self.start_scheduler(),
            4 => (0..self.nodes.len()).for_each(|number| self.heal(number)),
            _ => {}
        }
    }

    pub fn disturb(&mut self) {
        const FAULTS: [&str; 18] = [
            "kill",
            "restart",
            "crash",
            "reboot",
            "isolate",
            "cut",
            "mute",
            "deafen",
            "part",
            "share",
            "fill",
            "blind",
            "power off",
            "stop scheduler",
            "start scheduler",
            "heal",
            "heal",
            "heal",
        ];
        let (fault, number) = (
            FAULTS[self.random.random_range(0..FAULTS.len())],
            self.random.random_range(0..self.nodes.len()),
        );
        self.say(format_args!("FAULT {fault} n{number}"));
        if matches!(fault, "kill" | "restart" | "crash" | "reboot") {
            self.kill_agent(number);
        }
        let (node, host) = (&mut self.nodes[number], &mut self.hosts.all[number]);
        if matches!(fault, "isolate" | "cut") {
            node.is_heard = false;
            node.hears = false;
            node.has_peers = false;
        }
        match fault {
            "crash" | "reboot" => {
                host.qemus.clear();
                host.taps.clear();
                host.wiring = Default::default();
            }
            "cut" | "share" => host.share_cut = host.share_cut.or(Some(0)),
            "mute" => node.is_heard = false,
            "deafen" => node.hears = false,
            "part" => node.has_peers = false,
            "fill" => host.is_full = true,
            "blind" => host.is_blind = true,
            "power off" => host.qemus.retain(|_, qemu| qemu.domain.state != RunState::Running),
            "stop scheduler" => self.core = None,
            "start scheduler" | "heal" => self.start_scheduler(),
            _ => {}
        }
        match fault {
            "restart" | "reboot" => self.start_agent(number),
            "heal" => self.heal(number),
            _ => {}
        }
    }

    /// The moment between a guest's switch to the new file and the record of that is short, and matters most.
    pub fn restart_agents_at_a_switch(&mut self) {
        for number in 0..self.nodes.len() {
            let mut qemus = self.hosts.all[number].qemus.values();
            if !self.hosts.moved.is_empty() && qemus.any(|qemu| qemu.domain.is_held && qemu.mirror.is_none())
            {
                self.say(format_args!("FAULT restart n{number}"));
                self.kill_agent(number);
                self.start_agent(number);
            }
        }
    }

    /// A node starts a revert only once it has stored the order, so a disk that was full earlier never fails one.
    pub fn fill_disks_at_a_revert(&mut self) {
        for number in 0..self.nodes.len() {
            if self.nodes[number]
                .agent
                .as_ref()
                .is_some_and(|agent| !agent.observed.stored_reverts.is_empty())
            {
                self.say(format_args!("FAULT fill n{number}"));
                self.hosts.all[number].is_full = true;
            }
        }
    }
}
