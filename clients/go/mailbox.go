package redislock

import (
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// A connection that has died in silence is noticed after this and one timeout, and a renewal may be waiting on it.
const pollTime = time.Second

// A mailbox polls for the answers of calls that were told LATER.
type mailbox struct {
	name string

	mu     sync.Mutex
	lastID int64
	calls  map[string]chan answer
	boxes  map[string]*box
}

// A box is the mailbox on one node. If a poll fails, its calls are sent again, and the first LATER starts a new one.
type box struct {
	waiting atomic.Int64
	failed  chan struct{}
	err     error
}

// boxedError is a server's error that came as text.
type boxedError string

func (e boxedError) Error() string { return string(e) }
func (boxedError) RedisError()     {}

// expect comes before the call is sent, since an answer can overtake its LATER.
func (m *mailbox) expect() (string, <-chan answer) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.lastID++
	id, answers := strconv.FormatInt(m.lastID, 36), make(chan answer, 1)
	m.calls[id] = answers
	return id, answers
}

func (m *mailbox) forget(id string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.calls, id)
}

// join counts a call as waiting in the box, and sees that the box is polled where the call went.
func (m *mailbox) join(name string, told *request) *box {
	m.mu.Lock()
	defer m.mu.Unlock()
	b := m.boxes[name]
	if b == nil {
		b = &box{failed: make(chan struct{})}
		m.boxes[name] = b
		told.node.poll(func(conn *connection) error { return m.poll(conn, name, b, told) })
	}
	b.waiting.Add(1)
	return b
}

// poll runs until a poll fails, or has brought nothing and no call waits.
func (m *mailbox) poll(conn *connection, name string, b *box, told *request) error {
	for after, isOver := int64(0), false; !isOver; {
		r := &request{asking: told.asking, cmd: redis.NewCmd(conn.ctx, "LOCK.POLL", told.key, name, after, millis(pollTime))}
		conn.exchange([]*request{r}, pollTime)
		entries, err := r.cmd.Slice()

		m.mu.Lock()
		for i := 0; i < len(entries) && err == nil; i++ {
			after, err = m.deliver(entries[i], r.sent)
		}
		if isOver = err != nil || len(entries) == 0 && b.waiting.Load() == 0; isOver {
			delete(m.boxes, name)
		}
		m.mu.Unlock()

		if b.err = err; err != nil {
			if isCurable(err) { // Not wrapped: a redirection of the poll is not one of its calls.
				b.err = fmt.Errorf("polling: %v", err)
			}
			close(b.failed)
			return err
		}
	}
	return nil
}

// deliver returns the entry's number. An unknown id is ignored: it may be a second copy of a grant that is in use.
func (m *mailbox) deliver(entry any, sent time.Time) (int64, error) {
	items, _ := entry.([]any)
	if len(items) < 4 {
		return 0, boxedError("ERR unexpected reply to LOCK.POLL")
	}
	number, _ := items[0].(int64)
	id, _ := items[1].(string)
	leaseMs, _ := items[3].(int64)
	reply := answer{value: items[2], expiry: expiry(sent, time.Duration(leaseMs)*time.Millisecond)}
	if text, isError := items[2].(string); isError {
		reply = answer{err: boxedError(text)}
	}
	offer(m.calls[id], reply)
	return number, nil
}
