// Package testserver starts servers for the tests and the benchmark, from REDIS_SERVER and LOCK_MODULE.
package testserver

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"
)

// A Server listens on a free port of the loopback interface.
type Server struct {
	Addr string
	Stop func()
}

// Start returns when the server is ready. In the lines of its configuration, $PORT is its port and $SPARE another.
func Start(config string) (*Server, error) {
	return retry(fmt.Sprintf("save ''\n%s\nloadmodule %q", config, os.Getenv("LOCK_MODULE")), "ready to accept")
}

// StartSentinel monitors the server as "locks".
func StartSentinel(of *Server) (*Server, error) {
	return retry("sentinel monitor locks "+strings.Replace(of.Addr, ":", " ", 1)+" 1", "+monitor", "--sentinel")
}

func retry(config, whenReady string, args ...string) (server *Server, err error) {
	if os.Getenv("REDIS_SERVER") == "" || os.Getenv("LOCK_MODULE") == "" {
		return nil, errors.New("set REDIS_SERVER and LOCK_MODULE, as `make test-clients CLIENT=go` does")
	}
	for range 5 { // Another process can take the port first.
		if server, err = start(config, whenReady, args); err == nil {
			break
		}
	}
	return server, err
}

func freePort() string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		panic(err)
	}
	defer listener.Close()
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
}

func start(config, whenReady string, args []string) (*Server, error) {
	dir, err := os.MkdirTemp("", "redislock")
	if err != nil {
		return nil, err
	}
	port := freePort()
	config = fmt.Sprintf("bind 127.0.0.1\nport $PORT\ndir %q\nlogfile log\n%s\n", dir, config)
	config = strings.NewReplacer("$PORT", port, "$SPARE", freePort()).Replace(config)
	if err := os.WriteFile(dir+"/config", []byte(config), 0o600); err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	args = append([]string{dir + "/config"}, args...)
	process, exited := exec.Command(os.Getenv("REDIS_SERVER"), args...), make(chan struct{})
	if err := process.Start(); err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	go func() {
		_ = process.Wait()
		close(exited)
	}()
	stop := func() {
		_ = process.Process.Kill()
		<-exited
		_ = os.RemoveAll(dir)
	}
	for {
		select {
		case <-exited:
			defer stop()
			log, _ := os.ReadFile(dir + "/log")
			return nil, fmt.Errorf("the server did not start:\n%s", log)
		case <-time.After(5 * time.Millisecond):
			if log, _ := os.ReadFile(dir + "/log"); bytes.Contains(bytes.ToLower(log), []byte(whenReady)) {
				return &Server{"127.0.0.1:" + port, stop}, nil
			}
		}
	}
}
