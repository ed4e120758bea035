//! A guest that numbers records on its disks, syncs each, and then acknowledges it over one TCP connection.

use std::path::PathBuf;

use crate::console::Guest;
use crate::lab::Lab;
use crate::support::until;

pub struct Writer {
    vm: String,
    disks: &'static str,
    boot: String,
    /// The numbers that the connection has brought.
    heard: PathBuf,
}

impl Writer {
    /// It begins on blank disks, such as `vdb vdc`.
    pub fn start(lab: &Lab, vm: &str, disks: &'static str) -> Self {
        let mut guest = Guest::of(lab, vm);
        let address = lab.get("vm", vm)["addresses"][0].as_str().unwrap().to_owned();
        guest.until_it_has(&address);
        Self::start_in(lab, (vm, guest), disks, ("operator", &address))
    }

    /// The connection comes from `host`.
    pub fn start_in(
        lab: &Lab,
        (vm, mut guest): (&str, Guest),
        disks: &'static str,
        (host, address): (&str, &str),
    ) -> Self {
        let write = "echo $n | dd of=/dev/$disk bs=16 seek=$n conv=sync,fsync,notrunc status=none || exit";
        guest.sh(&format!(
            "for disk in {disks}; do dd if=/dev/zero of=/dev/$disk bs=64k count=4 conv=fsync; done; \
             echo 'n=0; while n=$((n + 1)); do for disk in {disks}; do {write}; done; echo $n; usleep 200000; done' >/writer; \
             setsid nc -l -p 9000 -e sh /writer </dev/null >/dev/null 2>&1 &"
        ));
        until("the guest listens", || guest.holds("netstat -ltn | grep :9000"));
        let writer = Self {
            vm: vm.to_owned(),
            disks,
            boot: guest.boot_id(),
            heard: lab.path(&format!("{host}/{}", guest.boot_id())),
        };
        lab.until_answers(host, address);
        lab.sh(
            host,
            &format!("bash -c 'cat </dev/tcp/{address}/9000' >/run/lab/host/{} 2>/dev/null &", writer.boot),
        );
        writer.until_it_goes_on();
        writer
    }

    fn acknowledged(&self) -> usize {
        std::fs::read_to_string(&self.heard).unwrap_or_default().matches('\n').count()
    }

    /// The connection is never made again, so this also shows that it has lasted.
    #[track_caller]
    pub fn until_it_goes_on(&self) {
        let before = self.acknowledged();
        until(&format!("{} acknowledges more writes", self.vm), || self.acknowledged() > before + 1);
    }

    /// Checks that every acknowledged write is on each disk. Returns whether the guest is still in the same boot.
    #[track_caller]
    pub fn verify(&self, lab: &Lab) -> bool {
        let mut guest = Guest::of(lab, &self.vm);
        let is_same_boot = guest.boot_id() == self.boot;
        if is_same_boot {
            self.until_it_goes_on();
        }
        let count = self.acknowledged();
        for disk in self.disks.split(' ') {
            let read = format!(
                "dd if=/dev/{disk} bs=64k count=4 iflag=direct status=none | head -c {} | tr -d '\\000'",
                16 * (count + 1)
            );
            assert_eq!(
                guest.sh(&format!("{read} | md5sum")),
                guest.sh(&format!("seq {count} | md5sum")),
                "{disk} lacks writes"
            );
        }
        is_same_boot
    }
}
