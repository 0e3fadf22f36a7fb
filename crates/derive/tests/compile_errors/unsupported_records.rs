use offheap::Record;

#[derive(Record)]
enum Shape {
    Dot,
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
