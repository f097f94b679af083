package redislock

import (
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

type clusterClient interface {
	MasterForKey(ctx context.Context, key string) (*redis.Client, error)
	ReloadState(ctx context.Context)
}

// An adapter asks the user's client where a key is, and sends commands there on connections of its own.
type adapter struct {
	single   *redis.Options // For one server, or the primary that Sentinel names.
	cluster  clusterClient
	hasSlots atomic.Bool
	timeout  time.Duration
	leases   atomic.Int64 // While there are any, broken connections must be noticed.

	ctx     context.Context
	close   context.CancelFunc
	workers sync.WaitGroup

	mu    sync.Mutex
	nodes map[string]*node
}

// A request is one try of a command. Its last three fields are ready when done is closed.
type request struct {
	ctx    context.Context
	key    string
	node   *node
	asking bool
	done   chan struct{}

	cmd    *redis.Cmd
	sent   time.Time
	broken <-chan struct{}
}

func newAdapter(client redis.UniversalClient, timeout time.Duration) (*adapter, error) {
	a := &adapter{timeout: timeout, nodes: map[string]*node{}}
	a.ctx, a.close = context.WithCancel(context.Background())
	switch client := client.(type) {
	case clusterClient:
		a.cluster = client
	case interface{ Options() *redis.Options }:
		a.single = client.Options()
	default:
		// A Ring, for one, moves keys to another shard when theirs is slow, which would give a lock a second holder.
		return a, fmt.Errorf("the client must be a *redis.Client or a *redis.ClusterClient, not a %T", client)
	}
	return a, nil
}

// send queues the requests. Those for one node stay in order, so a CANCEL does not overtake its ACQUIRE.
func (a *adapter) send(requests []*request) {
	for _, r := range requests {
		r.done = make(chan struct{})
		if err := a.route(r); err != nil {
			r.cmd.SetErr(err)
			close(r.done)
		} else {
			r.node.enqueue(r)
		}
	}
	for _, r := range requests {
		if r.node != nil {
			offer(r.node.hasWork, struct{}{})
		}
	}
}

func (a *adapter) route(r *request) error {
	options := a.single
	if a.cluster != nil {
		primary, err := a.primary(r.ctx, r.key)
		if err != nil {
			a.cluster.ReloadState(a.ctx)
			return err
		}
		options = primary.Options()
	}
	if r.node == nil {
		r.node = a.node(options.Addr, options)
	}
	if a.ctx.Err() != nil {
		return ErrClosed
	}
	return nil
}

func (a *adapter) primary(ctx context.Context, key string) (*redis.Client, error) {
	if !a.hasSlots.Load() {
		// The first look-up loads the slots, under the client's timeouts and not under ctx.
		loaded := make(chan error, 1)
		go func() {
			_, err := a.cluster.MasterForKey(ctx, key)
			loaded <- err
		}()
		select {
		case err := <-loaded:
			if err != nil {
				return nil, err
			}
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		a.hasSlots.Store(true)
	}
	return a.cluster.MasterForKey(ctx, key)
}

func (a *adapter) node(addr string, options *redis.Options) *node {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.nodes[addr] == nil && a.ctx.Err() == nil {
		n := &node{adapter: a, options: ownOptions(addr, options, a.timeout)}
		n.hasWork, n.idle = make(chan struct{}, 1), make(chan *connection, 1)
		a.nodes[addr] = n
		a.workers.Go(n.sendBatches)
	}
	return a.nodes[addr]
}

// react looks for a new primary if the node's error may mean that there is one. After ASK it returns the node to ask.
func (a *adapter) react(from *node, err error) *node {
	if addr, isAsk := redis.IsAskError(err); isAsk && from != nil {
		if host, port, _ := net.SplitHostPort(addr); host == "" { // The same host as the node that said so.
			host, _, _ = net.SplitHostPort(from.options.Addr)
			addr = net.JoinHostPort(host, port)
		}
		return a.node(addr, &from.options)
	}
	switch word := code(err); {
	case from == nil || word == "BUSY" || word == "LOADING":
	case a.cluster != nil:
		a.cluster.ReloadState(a.ctx)
	case word != "": // A connection that has failed is replaced anyway.
		from.isSuspect.Store(true)
	}
	return nil
}

func (a *adapter) waitUntilClosed(limit time.Duration) {
	select {
	case <-a.ctx.Done():
		a.mu.Lock() // No node starts after this.
		defer a.mu.Unlock()
		a.workers.Wait()
	case <-time.After(limit):
	}
}

// offer sends the value if the channel has room.
func offer[T any](channel chan<- T, value T) bool {
	select {
	case channel <- value:
		return true
	default:
		return false
	}
}
