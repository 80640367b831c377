//! Which of a chip's cores are worth a compute thread.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use super::system::file_value;

/// Files that give a core's strength, each with the percentage of the strongest core's value below
/// which a core is little. The clock speed is used only on Arm, where it shows the kind of core.
const STRENGTHS: [(&str, u64); 2] = [("cpu_capacity", 70), ("cpufreq/cpuinfo_max_freq", 85)];

/// Counts the physical cores among `allowed`, without the little ones. `root` holds `cpu0`,
/// `cpu1`...
pub(super) fn strong_cores(root: &Path, allowed: &BTreeSet<usize>, is_arm: bool) -> usize {
    let path = |core: usize, file: &str| root.join(format!("cpu{core}/{file}"));
    let physical = |cores: Vec<usize>| {
        let siblings = |core| {
            file_value(path(core, "topology/thread_siblings_list")).unwrap_or(core.to_string())
        };
        let groups: HashSet<String> = cores.into_iter().map(siblings).collect();
        groups.len()
    };
    let without_little = |&(file, percent): &(&str, u64)| {
        let strength = |&core| Some((core, file_value::<u64>(path(core, file))?));
        let cores: Vec<_> = allowed.iter().map(strength).collect::<Option<_>>()?;
        let strengths = cores.iter().map(|&(_, strength)| strength);
        let (least, most) = (strengths.clone().min()?, strengths.max()?);
        // On a chip with three or four kinds of core, only the weakest kind is little.
        let is_little =
            |strength| strength <= least + least / 10 && strength < most * percent / 100;
        let big = cores.into_iter().filter(|core| !is_little(core.1));
        Some(physical(big.map(|(core, _)| core).collect()))
    };
    let sources = &STRENGTHS[..if is_arm { 2 } else { 1 }];
    match sources.iter().find_map(without_little) {
        // With only one big core, it is faster to use the little ones too.
        Some(big @ 2..) => big,
        _ => physical(allowed.iter().copied().collect()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::system::folder_with;

    fn count(file: &str, values: &str, allowed: impl Iterator<Item = usize>, arm: bool) -> usize {
        let values = values.split(' ').enumerate();
        let root = folder_with(values.map(|(n, text)| (format!("cpu{n}/{file}"), text)));
        strong_cores(root.path(), &allowed.collect(), arm)
    }

    #[test]
    fn only_the_weakest_kind_of_core_is_left_out() {
        for (capacities, expected) in [
            ("1024 1024 1024 1024", 4),
            ("414 414 414 414 1024 1024 1006 1006", 4),
            ("160 160 160 160 498 498 1024 1024", 4),
            ("280 280 280 855 855 855 855 1024", 5),
            ("765 765 765 765 765 765 1024 1024", 8),
            ("400 400 400 1024", 4),
        ] {
            let cores = 0..capacities.split(' ').count();
            let found = count("cpu_capacity", capacities, cores, true);
            assert_eq!(found, expected, "{capacities}");
        }
    }

    #[test]
    fn a_process_that_is_kept_to_little_cores_uses_them() {
        assert_eq!(count("cpu_capacity", "4 4 4 10 10", 0..3, true), 3);
    }

    #[test]
    fn clocks_tell_cores_apart_only_on_arm() {
        let clocks = "1416000 1416000 1416000 1416000 1800000 1800000";
        assert_eq!(count("cpufreq/cpuinfo_max_freq", clocks, 0..6, true), 2);
        assert_eq!(count("cpufreq/cpuinfo_max_freq", clocks, 0..6, false), 6);
    }

    #[test]
    fn threads_of_one_core_count_once_and_hidden_cores_count_each() {
        let siblings = "topology/thread_siblings_list";
        assert_eq!(count(siblings, "0,2 1,3 0,2 1,3", 0..4, false), 2);
        assert_eq!(count(siblings, "0-1 0-1 2-3 2-3", 0..2, false), 1);
        assert_eq!(count("online", "1", 0..8, true), 8);
    }
}
