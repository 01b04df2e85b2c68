// Uses CPU time in a thread, in a callback of the standard library's sort.
use std::hint::spin_loop;

#[inline(never)]
#[no_mangle]
fn compare_numbers(a: &u64, b: &u64) -> std::cmp::Ordering {
    spin_loop();
    a.cmp(b)
}

#[inline(never)]
#[no_mangle]
fn sort_numbers() -> u64 {
    let mut numbers: Vec<u64> = (0..300_000).map(|i| i * 7919 % 100_003).collect();
    numbers.sort_by(compare_numbers);
    numbers[1000]
}

fn main() {
    println!("{}", std::thread::spawn(sort_numbers).join().unwrap());
}
