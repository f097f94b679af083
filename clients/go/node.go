package redislock

import (
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// A larger batch could outlast the timeout on a healthy server.
const largestBatch = 1000

// A node has one connection for commands, which all goroutines share in pipelines, and one for polls.
type node struct {
	adapter *adapter
	options redis.Options

	hasWork, isSuspect chan struct{}
	replacement        chan *connection // For commands.
	idle               chan *connection // For polls.

	mu    sync.Mutex
	queue []*request
}

func newNode(a *adapter, addr string, options *redis.Options) *node {
	n := &node{
		adapter: a, options: ownOptions(addr, options, a.timeout),
		hasWork: make(chan struct{}, 1), isSuspect: make(chan struct{}, 1),
		replacement: make(chan *connection), idle: make(chan *connection, 1),
	}
	a.workers.Go(n.sendBatches)
	a.workers.Go(n.reconnect)
	return n
}

func (n *node) enqueue(r *request) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.queue = append(n.queue, r)
}

func (n *node) sendBatches() {
	conn, broken := n.connect(), make(chan struct{})
	heartbeat := time.NewTicker(time.Second)
	defer heartbeat.Stop()
	for {
		var queue []*request
		select {
		case <-n.hasWork:
			n.mu.Lock()
			queue, n.queue = n.queue, make([]*request, 0, min(len(n.queue), largestBatch))
			n.mu.Unlock()
		case <-heartbeat.C:
			// go-redis notices a broken connection only when it uses it. Every ACL allows HELLO.
			if conn.wasUsed && n.adapter.hasHolds() {
				queue = []*request{{ctx: conn.ctx, cmd: redis.NewCmd(conn.ctx, "HELLO"), done: make(chan struct{})}}
			}
		case fresh := <-n.replacement:
			conn.close()
			conn = fresh
		case <-n.adapter.ctx.Done():
			conn.close()
			return
		}
		for batch := range slices.Chunk(queue, largestBatch) {
			batch = slices.DeleteFunc(batch, func(r *request) bool { return r.ctx.Err() != nil })
			isSound := conn.exchange(batch, 0)
			if conn.isNew.Swap(false) || !isSound {
				close(broken)
				broken = make(chan struct{})
			}
			for _, r := range batch {
				r.broken = broken
				close(r.done)
			}
			if !isSound {
				conn.close()
				conn = n.connect()
				n.pause(50 * time.Millisecond)
			}
		}
	}
}

// reconnect leaves a primary that has been replaced. The old connection stays until a new one works.
func (n *node) reconnect() {
	for {
		select {
		case <-n.isSuspect:
		case <-n.adapter.ctx.Done():
			return
		}
		conn := n.connect()
		hello := &request{cmd: redis.NewCmd(conn.ctx, "HELLO")}
		if conn.exchange([]*request{hello}, 0); hello.cmd.Err() != nil {
			conn.close()
		} else {
			select {
			case n.replacement <- conn:
			case <-conn.ctx.Done():
			}
		}
		n.pause(time.Second)
	}
}

// poll runs the loop in the background, on the connection for polls, which is kept unless the loop fails.
func (n *node) poll(loop func(*connection) error) {
	n.adapter.workers.Go(func() {
		var conn *connection
		select {
		case conn = <-n.idle:
		default:
			conn = n.connect()
		}
		if err := loop(conn); err == nil {
			select {
			case n.idle <- conn:
				return
			default:
			}
		} else if code(err) == "NOMAILBOX" { // The two connections may lead to different servers.
			signal(n.isSuspect)
		}
		conn.close()
	})
}

func (n *node) pause(d time.Duration) {
	select {
	case <-time.After(d):
	case <-n.adapter.ctx.Done():
	}
}
