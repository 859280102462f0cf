//! The scheduler, with invented jobs and with the measured times of flash-attn.

use super::*;

fn gib(count: u64) -> ByteSize {
    ByteSize::mib(count * 1024)
}

fn at(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// Jobs with guessed seconds and GiB.
fn scheduler(guesses: &[(u32, u64)], slots: usize) -> Scheduler {
    let job = |&(seconds, memory): &(u32, u64)| {
        Job::new(Compiler::Nvcc, Cost { seconds: seconds.into(), memory: gib(memory) }, None, true)
    };
    Scheduler::new(guesses.iter().map(job).collect(), vec![slots])
}

fn start_all(scheduler: &mut Scheduler, room: ByteSize) -> Vec<usize> {
    std::iter::from_fn(|| scheduler.start_next(&[room], at(0))).map(|(id, _)| id).collect()
}

#[test]
fn the_longest_start_first_on_every_slot() {
    assert_eq!(start_all(&mut scheduler(&[(10, 1), (30, 1), (20, 1), (40, 1)], 3), gib(100)), [3, 1, 2]);
}

#[test]
fn headroom_is_kept_on_a_large_machine() {
    let started = start_all(&mut scheduler(&[(100, 9); 200], 96), gib(880));
    assert_eq!(started.len(), 88);
}

#[test]
fn a_small_job_fills_the_gap_that_a_large_one_cannot() {
    assert_eq!(start_all(&mut scheduler(&[(30, 6), (20, 6), (10, 2)], 4), gib(10)), [0, 2]);
}

#[test]
fn measured_memory_corrects_the_guesses_both_ways() {
    let mut modest = scheduler(&[(10, 8); 6], 4);
    assert_eq!(start_all(&mut modest, gib(10)), [0]);
    modest.observe(0, gib(2));
    assert_eq!(start_all(&mut modest, gib(10)), [0; 0]);
    modest.finish(0, at(10));
    assert_eq!(start_all(&mut modest, gib(10)).len(), 4);

    let mut greedy = scheduler(&[(10, 1); 6], 4);
    greedy.start_next(&[gib(10)], at(0));
    greedy.observe(0, gib(4));
    assert_eq!(start_all(&mut greedy, gib(10)), [1]);
}

#[test]
fn the_youngest_makes_way_when_memory_runs_out() {
    let mut scheduler = scheduler(&[(20, 1), (10, 1)], 2);
    scheduler.start_next(&[gib(10)], at(0));
    scheduler.start_next(&[gib(10)], at(5));
    scheduler.observe(0, gib(7));
    assert_eq!(scheduler.victim(&[gib(10)]), None);
    scheduler.observe(1, gib(3));
    assert_eq!(scheduler.victim(&[gib(10)]), Some(1));
}

#[test]
fn a_killed_job_gets_fewer_neighbours_until_it_fails_alone() {
    let mut scheduler = scheduler(&[(50, 1), (10, 1), (10, 1), (10, 1), (10, 1)], 4);
    start_all(&mut scheduler, gib(100));
    assert_eq!(scheduler.killed(0, gib(100)), AfterKill::Retry { most_neighbours: 1 });
    for id in [1, 2] {
        scheduler.finish(id, at(10));
    }
    assert_eq!(start_all(&mut scheduler, gib(100)), [0]);
    assert_eq!(scheduler.killed(0, gib(100)), AfterKill::Retry { most_neighbours: 0 });
    scheduler.finish(3, at(10));
    assert_eq!(start_all(&mut scheduler, gib(100)), [0]);
    scheduler.observe(0, gib(96));
    assert_eq!(scheduler.killed(0, gib(100)), AfterKill::GiveUp { needs: gib(120) });
}

#[test]
fn time_left_learns_the_machines_speed() {
    let mut scheduler = scheduler(&[(100, 1); 5], 2);
    assert_eq!(scheduler.time_left(&[gib(100)], at(0)), at(300));
    start_all(&mut scheduler, gib(100));
    for id in [0, 1] {
        scheduler.finish(id, at(45));
    }
    assert_eq!(scheduler.time_left(&[gib(100)], at(45)), at(100));
}

fn spread(guesses: &[(u32, u64)], slots: &[usize], rooms: &[ByteSize]) -> (Scheduler, Vec<(usize, usize)>) {
    let mut scheduler = Scheduler { slots: slots.into(), ..scheduler(guesses, 0) };
    let started = std::iter::from_fn(|| scheduler.start_next(rooms, at(0))).collect();
    (scheduler, started)
}

#[test]
fn each_job_goes_to_the_place_with_the_least_time_ahead() {
    let (_, started) = spread(&[(100, 1), (40, 1), (30, 1), (20, 1)], &[16, 16], &[gib(100); 2]);
    assert_eq!(started, [(0, 0), (1, 1), (2, 1), (3, 1)]);
}

#[test]
fn a_hungry_job_waits_for_the_place_that_has_room() {
    assert_eq!(spread(&[(20, 30), (10, 30)], &[4, 4], &[gib(8), gib(40)]).1, [(0, 1)]);
}

#[test]
fn a_lost_place_costs_only_the_jobs_that_ran_there() {
    let rooms = [gib(100); 2];
    let (mut scheduler, _) = spread(&[(30, 1), (20, 1), (10, 1)], &[2, 2], &rooms);
    scheduler.finish(2, at(10));
    assert_eq!(scheduler.lose(1), [1]);
    assert_eq!([(); 2].map(|()| scheduler.start_next(&rooms, at(10))), [Some((1, 0)), None]);
}

/// The seconds that flash-attn 2.8.3 takes on `nodes` of 16 cores and 128 GiB, as a first build that has only guesses.
fn replay(nodes: usize) -> u64 {
    let rows =
        include_str!("flash-attn-unit-seconds.tsv").lines().skip(1).filter_map(|row| row.split_once('\t'));
    let units: Vec<_> = rows
        .map(|(name, seconds)| (crate::frontend::flash_attn::guess(name), seconds.parse::<u64>().unwrap()))
        .collect();
    assert_eq!(units.len(), 73);
    let jobs = units.iter().map(|&(guess, _)| Job::new(Compiler::Nvcc, guess, None, true));
    let mut scheduler = Scheduler::new(jobs.collect(), vec![16; nodes]);
    let (mut clock, mut ends) = (0, std::collections::BTreeSet::new());
    while !scheduler.is_finished() {
        while let Some((id, _)) = scheduler.start_next(&vec![gib(128); nodes], at(clock)) {
            scheduler.observe(id, units[id].0.memory);
            ends.insert((clock + units[id].1, id));
        }
        let (end, id) = ends.pop_first().unwrap();
        clock = end;
        scheduler.finish(id, at(clock));
    }
    clock
}

/// These are the figures in docs/performance.md.
#[test]
fn replayed_flash_attn_scales_until_its_longest_unit() {
    let seconds = [1, 2, 3, 4, 8].map(replay);
    assert_eq!(seconds, [1140, 597, 425, 425, 425]);
    assert!(seconds[0] as f64 >= 1.8 * seconds[1] as f64);
}
