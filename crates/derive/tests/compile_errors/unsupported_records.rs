use offheap::Record;

#[derive(Record)]
union Bits {
    whole: u32,
}

#[derive(Record)]
struct Job {
    started: std::time::Instant,
}

#[derive(Record)]
struct Misspelt {
    #[record(renam = "b")]
    a: i32,
}

#[derive(Record)]
struct Twice {
    a: i32,
    #[record(rename = "a")]
    b: i32,
}

#[derive(Record)]
struct Borrowed<'a> {
    name: &'a str,
}

#[derive(Record)]
struct Tree {
    children: Vec<Tree>,
}

fn main() {}
