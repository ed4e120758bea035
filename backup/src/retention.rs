//! Which of one VM's backups a policy's `keep` keeps. The rules mean what those of `restic forget` do.

use hostler_model::kinds::Keep;
use hostler_model::schedule::{Zone, local_time};

/// For times in seconds since 1970, newest first, whether each is kept. `None` if this host does not know the zone.
pub fn kept(times: &[u64], keep: Keep, zone: Option<&Zone>) -> Option<Vec<bool>> {
    let Keep { last, hourly, daily, weekly, monthly, yearly } = keep;
    let local = times.iter().map(|time| local_time(*time, zone)).collect::<Option<Vec<_>>>()?;
    let mut kept: Vec<_> = (0..times.len()).map(|index| index < last.into()).collect();
    for (count, period) in
        [(hourly, "%F %H %z"), (daily, "%F"), (weekly, "%G %V"), (monthly, "%Y %m"), (yearly, "%Y")]
    {
        let mut newest: Vec<_> =
            local.iter().map(|time| time.strftime(period).to_string()).enumerate().collect();
        newest.dedup_by(|older, newer| older.1 == newer.1);
        for (index, _) in newest.into_iter().take(count.into()) {
            kept[index] = true;
        }
    }
    Some(kept)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Wednesday, 2025-12-31, at 23:30 in UTC.
    const NEWEST: u64 = 1_767_223_800;

    /// Of backups every twelve hours for 100 days, the ages of those that are kept, in half days.
    fn ages(keep: Keep, zone: Option<&str>) -> Vec<usize> {
        let times: Vec<_> = (0..200).map(|age| NEWEST - age * 12 * 60 * 60).collect();
        let kept = kept(&times, keep, zone.map(|zone| zone.parse().unwrap()).as_ref()).unwrap();
        (0..times.len()).filter(|age| kept[*age]).collect()
    }

    #[test]
    fn each_rule_keeps_the_last_backup_of_its_periods() {
        let none = Keep::default();
        assert_eq!(ages(Keep { last: 3, ..none }, None), [0, 1, 2]);
        assert_eq!(ages(Keep { daily: 3, ..none }, None), [0, 2, 4]);
        assert_eq!(ages(Keep { weekly: 3, ..none }, None), [0, 6, 20]);
        assert_eq!(ages(Keep { monthly: 3, ..none }, None), [0, 62, 122]);
        assert_eq!(ages(Keep { last: 2, daily: 2, monthly: 2, ..none }, None), [0, 1, 2, 62]);
    }

    #[test]
    fn periods_follow_the_policys_time_zone() {
        let keep = Keep { yearly: 2, ..Keep::default() };
        assert_eq!(ages(keep, None), [0]);
        assert_eq!(ages(keep, Some("Europe/Berlin")), [0, 1]);
    }
}
