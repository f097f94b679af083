/// Collections that are no longer needed, dropped an item at a time so that no client waits for all of them.
#[derive(Default)]
pub struct LazyFree(Vec<Box<dyn Iterator<Item = ()>>>);

impl LazyFree {
    pub fn add(&mut self, items: impl IntoIterator + 'static) {
        self.0.push(Box::new(items.into_iter().map(drop)));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn drop_one(&mut self) {
        self.0.pop_if(|items| items.next().is_none());
    }
}
