package redislock

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// A larger batch could outlast the timeout on a healthy server.
const largestBatch = 1000

// A node has one connection for commands, which all goroutines share in pipelines, and one for polls.
type node struct {
	adapter   *adapter
	options   redis.Options
	isSuspect atomic.Bool      // It may have been replaced as the primary.
	idle      chan *connection // The one for polls, while no box is polled.
	hasWork   chan struct{}

	mu    sync.Mutex
	queue []*request

	// Only sendBatches uses these.
	conn   *connection
	broken chan struct{}
}

func (n *node) enqueue(r *request) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.queue = append(n.queue, r)
}

func (n *node) sendBatches() {
	n.conn, n.broken = n.connect(), make(chan struct{})
	for everySecond := time.Tick(time.Second); ; {
		select {
		case <-n.hasWork:
			n.mu.Lock()
			queue := n.queue
			n.queue = make([]*request, 0, min(len(queue), largestBatch))
			n.mu.Unlock()
			for batch := range slices.Chunk(queue, largestBatch) {
				n.send(slices.DeleteFunc(batch, func(r *request) bool { return r.ctx.Err() != nil }))
			}
		case <-everySecond:
			if n.isSuspect.Swap(false) {
				n.reconnect()
			} else if n.conn.isSound && n.adapter.leases.Load() > 0 {
				_ = n.conn.hello() // go-redis notices a broken connection only when it uses it.
				n.reportBreak()
			}
		case <-n.adapter.ctx.Done():
			return
		}
	}
}

func (n *node) send(batch []*request) {
	n.conn.exchange(batch, 0)
	n.reportBreak()
	for _, r := range batch {
		r.broken = n.broken
		close(r.done)
	}
	if !n.conn.isSound {
		time.Sleep(50 * time.Millisecond) // Many calls that each retry must not dial without a pause.
	}
}

func (n *node) reportBreak() {
	if n.conn.isNew.Swap(false) || !n.conn.isSound {
		close(n.broken)
		n.broken = make(chan struct{})
	}
	if !n.conn.isSound { // Its pool would count the failures, and stop dialing for a second at a time.
		n.conn.close()
		n.conn = n.connect()
	}
}

// reconnect keeps the old connection unless a new one works, which it may not while the Sentinels are away.
func (n *node) reconnect() {
	spare := n.connect()
	if spare.hello() == nil {
		n.conn, spare = spare, n.conn
	}
	spare.close()
}

// poll runs the loop in the background, on the connection for polls, which is kept unless the loop fails.
func (n *node) poll(loop func(*connection) error) {
	var conn *connection
	select {
	case conn = <-n.idle:
	default:
		conn = n.connect()
	}
	n.adapter.workers.Go(func() {
		err := loop(conn)
		if code(err) == "NOMAILBOX" { // The two connections may lead to different servers.
			n.isSuspect.Store(true)
		}
		if err != nil || !offer(n.idle, conn) {
			conn.close()
		}
	})
}
