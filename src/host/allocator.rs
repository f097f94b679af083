//! The server's allocator, at any alignment.

use std::alloc::{GlobalAlloc, Layout};

use super::api::call;

/// All that a server promises. One that is built with NO_MALLOC_USABLE_SIZE puts a word before each block, while a
/// hash table's SIMD loads fault on less than 16.
const SERVER_ALIGNMENT: usize = align_of::<usize>();

/// Usable once the API has been fetched, which is the first thing that a load does.
pub struct Allocator;

// SAFETY: the server's allocator is thread-safe and never returns null, and each block has its layout's alignment.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: see `Allocator`.
        unsafe {
            if layout.align() <= SERVER_ALIGNMENT {
                call!(RedisModule_Alloc(layout.size())).cast()
            } else {
                alloc_padded(layout)
            }
        }
    }

    #[inline]
    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: `alloc` gave `start` for this layout.
        unsafe {
            let block = if layout.align() <= SERVER_ALIGNMENT { start } else { block_slot(start).read() };
            call!(RedisModule_Free(block.cast()));
        }
    }
}

/// Skips at least a word, and at most one alignment, of a larger block. `Layout` keeps the sum from overflowing.
unsafe fn alloc_padded(layout: Layout) -> *mut u8 {
    // SAFETY: both the slot and the layout's bytes are inside the block.
    unsafe {
        let block: *mut u8 = call!(RedisModule_Alloc(layout.size() + layout.align())).cast();
        let start = block.add(layout.align() - (block.addr() & (layout.align() - 1)));
        block_slot(start).write(block);
        start
    }
}

/// The word before a padded allocation, which has the address of the server's block.
fn block_slot(start: *mut u8) -> *mut *mut u8 {
    start.cast::<*mut u8>().wrapping_sub(1)
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::ffi::c_void;
    use std::ops::Range;

    use super::super::api::raw;
    use super::*;

    thread_local! {
        static NEXT_BLOCK: Cell<*mut u8> = const { Cell::new(std::ptr::null_mut()) };
        static IN_USE: Cell<Option<Range<usize>>> = const { Cell::new(None) };
    }

    extern "C" fn server_alloc(size: usize) -> *mut c_void {
        let block = NEXT_BLOCK.get();
        IN_USE.set(Some(block.addr()..block.addr() + size));
        block.cast()
    }

    extern "C" fn server_free(block: *mut c_void) {
        assert_eq!(block.cast(), NEXT_BLOCK.get());
    }

    #[test]
    fn every_alignment_is_honoured_wherever_the_server_puts_a_block() {
        let mut arena = [0_usize; 256];
        unsafe {
            raw::RedisModule_Alloc = Some(server_alloc);
            raw::RedisModule_Free = Some(server_free);
        }
        for word in 0..32 {
            NEXT_BLOCK.set(arena.as_mut_ptr().wrapping_add(word).cast());
            for (size, align) in [(1, 1), (24, 8), (1, 16), (52, 16), (64, 64), (300, 256)] {
                let layout = Layout::from_size_align(size, align).unwrap();
                let start = unsafe { Allocator.alloc(layout) };
                let block = IN_USE.take().unwrap();
                assert_eq!(start.addr() % align, 0);
                assert!(block.start <= start.addr() && start.addr() + size <= block.end);
                assert!(align > SERVER_ALIGNMENT || block.len() == size, "the usual case has no padding");
                unsafe {
                    start.write_bytes(0xff, size);
                    Allocator.dealloc(start, layout);
                }
            }
        }
    }
}
