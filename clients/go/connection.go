package redislock

import (
	"cmp"
	"context"
	"errors"
	"net"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

// A connection is a go-redis client that one goroutine uses at a time, so it has one socket.
type connection struct {
	client  *redis.Client
	timeout time.Duration
	ctx     context.Context
	close   context.CancelFunc
	isSound bool        // The last exchange got its replies.
	isNew   atomic.Bool // go-redis replaces a socket that it finds closed, and does not say so.
}

// ownOptions keeps how the user's client reaches a server, and none of its pool, retries, timeouts or cache.
func ownOptions(addr string, user *redis.Options, timeout time.Duration) redis.Options {
	return redis.Options{
		Network: user.Network, Addr: addr, Dialer: passOverSilentSentinel(user.Dialer, timeout/2),
		Protocol: user.Protocol, DB: user.DB, ClientName: user.ClientName, OnConnect: user.OnConnect,
		Username: user.Username, Password: user.Password, AuthEmptyPassword: user.AuthEmptyPassword,

		CredentialsProvider:          user.CredentialsProvider,
		CredentialsProviderContext:   user.CredentialsProviderContext,
		StreamingCredentialsProvider: user.StreamingCredentialsProvider,

		MaxRetries: -1, DialerRetries: 1, PipelinePoolSize: -1, ConnMaxIdleTime: -1, DisableIdentity: true,
		DialTimeout: timeout, ReadTimeout: -1, WriteTimeout: -1, ContextTimeoutEnabled: true,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	}
}

func (n *node) connect() *connection {
	c, options := &connection{timeout: n.adapter.timeout}, n.options
	options.OnConnect = func(ctx context.Context, conn *redis.Conn) error {
		if c.isNew.Store(true); n.options.OnConnect != nil {
			return n.options.OnConnect(ctx, conn)
		}
		return nil
	}
	c.client = redis.NewClient(&options)
	c.ctx, c.close = context.WithCancel(n.adapter.ctx)
	n.adapter.workers.Go(func() {
		<-c.ctx.Done()
		_ = c.client.Close() // This also ends a read that is under way.
	})
	return c
}

// exchange sends one pipeline, which the server may hold for blockTime.
func (c *connection) exchange(batch []*request, blockTime time.Duration) {
	ctx, cancel := context.WithTimeout(c.ctx, c.timeout+blockTime)
	defer cancel()
	pipeline, now := c.client.Pipeline(), time.Now()
	for _, r := range batch {
		if r.sent = now; r.asking {
			pipeline.Do(ctx, "ASKING")
		}
		_ = pipeline.Process(ctx, r.cmd) // Each command gets its own error.
	}
	_, err := pipeline.Exec(ctx)
	c.isSound = err == nil || code(err) != ""
}

// hello tries the connection, with a command that every ACL allows.
func (c *connection) hello() error {
	r := &request{cmd: redis.NewCmd(c.ctx, "HELLO")}
	c.exchange([]*request{r}, 0)
	return r.cmd.Err()
}

type dialer = func(ctx context.Context, network, addr string) (net.Conn, error)

// passOverSilentSentinel is for a failover client, whose dialer keeps asking the same Sentinel for as long as its
// attempts end by their context. So when a dial is slow, this makes one fail in another way, and go-redis then asks
// all the Sentinels. That can be slow too, and must not be undone, hence the long pause. Other dialers just fail.
func passOverSilentSentinel(dial dialer, patience time.Duration) dialer {
	var isPaused atomic.Bool
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		timer := time.AfterFunc(patience, func() {
			if !isPaused.Swap(true) {
				time.AfterFunc(20*time.Second, func() { isPaused.Store(false) })
				ended, cancel := context.WithCancel(context.Background())
				cancel()
				if conn, err := dial(failedContext{ended}, network, addr); err == nil {
					_ = conn.Close()
				}
			}
		})
		defer timer.Stop()
		conn, err := dial(ctx, network, addr)
		if err != nil {
			return nil, cmp.Or(ctx.Err(), err)
		}
		return conn, nil
	}
}

type failedContext struct{ context.Context }

func (failedContext) Err() error { return errors.New("the Sentinel is too slow") }
