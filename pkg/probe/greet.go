package probe

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"syscall"
	"time"
)

const (
	connectTimeout = 3 * time.Second
	// bannerTime is how long a server gets to speak first, or a proxy to find its target shut.
	bannerTime  = 500 * time.Millisecond
	replyTime   = 2 * time.Second
	maxReplyLen = 64 << 10
)

// greeting is one way to begin a connection. Each ends with an HTTP request.
type greeting struct {
	tls bool
	// proxy sends a PROXY header, as the pods would get it from a load balancer.
	proxy bool
	// waitFirst listens before it sends the request.
	waitFirst bool
}

type replyKind int

const (
	refused replyKind = iota
	unreachable
	closedAtOnce
	// banner means that the server spoke first, as SSH and MySQL do.
	banner
	closed
	silent
	// otherProtocol is an answer that is neither HTTP nor the end of a TLS handshake.
	otherProtocol
	// handshook is a TLS handshake, with no HTTP after it.
	handshook
	answeredHTTP
)

// reply is what came of a greeting.
type reply struct {
	kind    replyKind
	status  int
	overTLS bool
	// unasked means that the HTTP answer came before any request.
	unasked bool
	err     error
}

// works reports whether the server has understood the connection.
func (r reply) works() bool {
	return r.kind == banner || r.kind == answeredHTTP && r.status != http.StatusBadRequest
}

func (r reply) rejects() bool { return r.kind == answeredHTTP && r.status == http.StatusBadRequest }

func (r reply) String() string {
	over := ""
	if r.overTLS {
		over = " over TLS"
	}
	switch r.kind {
	case answeredHTTP:
		return fmt.Sprintf("answers HTTP %d%s", r.status, over)
	case handshook:
		return "completes a TLS handshake, and answers no HTTP request"
	case banner:
		return "answers at once" + over
	case otherProtocol:
		return "answers, in another protocol than HTTP"
	case silent:
		return "answers no HTTP request"
	default:
		return "closes the connection after an HTTP request"
	}
}

func greet(ctx context.Context, port Port, g greeting) reply {
	dialer := net.Dialer{Timeout: connectTimeout}
	connection, err := dialer.DialContext(ctx, "tcp", port.Address.String())
	if errors.Is(err, syscall.ECONNREFUSED) {
		return reply{kind: refused}
	}
	if errors.Is(err, syscall.ECONNRESET) {
		return reply{kind: closedAtOnce}
	}
	if dialErr, ok := errors.AsType[*net.OpError](err); ok {
		return reply{kind: unreachable, err: dialErr.Err}
	}
	if err != nil {
		return reply{kind: unreachable, err: err}
	}
	defer connection.Close()
	defer context.AfterFunc(ctx, func() { _ = connection.Close() })()
	// A deadline cannot be set only on a closed connection, which the next read reports.
	_ = connection.SetDeadline(time.Now().Add(replyTime))

	// The header belongs where the load balancer's own connection to the pods begins.
	if g.proxy && !port.EndsTLS {
		sendProxyHeader(connection, port)
	}
	if !g.tls {
		return converse(connection, port, g)
	}
	// No secret is sent, and the certificate is for a name that only its owner knows.
	settings := &tls.Config{ServerName: port.Host, InsecureSkipVerify: true} //nolint:gosec // as said above
	secured := tls.Client(connection, settings)
	if err := secured.HandshakeContext(ctx); err != nil {
		return reply{kind: kindOfFailure(err)}
	}
	if g.proxy && port.EndsTLS {
		sendProxyHeader(secured, port)
	}
	answer := converse(secured, port, g)
	answer.overTLS = true
	if answer.kind == closed || answer.kind == silent || answer.kind == otherProtocol {
		answer.kind = handshook
	}
	return answer
}

// sendProxyHeader names this machine as the client. A failed write shows in the next read.
func sendProxyHeader(connection net.Conn, port Port) {
	from, _ := netip.ParseAddrPort(connection.LocalAddr().String())
	family := "TCP4"
	if port.Address.Addr().Is6() {
		family = "TCP6"
	}
	_, _ = fmt.Fprintf(connection, "PROXY %s %s %s %d %d\r\n",
		family, from.Addr(), port.Address.Addr(), from.Port(), port.Address.Port())
}

func converse(connection net.Conn, port Port, g greeting) reply {
	incoming := bufio.NewReader(io.LimitReader(connection, maxReplyLen))
	if g.waitFirst {
		_ = connection.SetDeadline(time.Now().Add(bannerTime))
		_, err := incoming.Peek(1)
		if err == nil {
			// An HTTP server speaks first only to reject what the load balancer has sent it.
			if answer := readHTTP(incoming); answer.kind == answeredHTTP {
				answer.unasked = true
				return answer
			}
			return reply{kind: banner}
		}
		if kindOfFailure(err) != silent {
			return reply{kind: closedAtOnce}
		}
	}
	_ = connection.SetDeadline(time.Now().Add(replyTime))
	host := cmp.Or(port.Host, port.Address.String())
	// A failed write shows in the read.
	_, _ = fmt.Fprintf(connection,
		"HEAD / HTTP/1.1\r\nHost: %s\r\nUser-Agent: mooring-probe\r\nConnection: close\r\n\r\n", host)
	if _, err := incoming.Peek(1); err != nil {
		return reply{kind: kindOfFailure(err)}
	}
	return readHTTP(incoming)
}

func readHTTP(incoming *bufio.Reader) reply {
	response, err := http.ReadResponse(incoming, &http.Request{Method: http.MethodHead})
	if err != nil {
		return reply{kind: otherProtocol}
	}
	defer response.Body.Close()
	return reply{kind: answeredHTTP, status: response.StatusCode}
}

func kindOfFailure(err error) replyKind {
	_, isNotTLS := errors.AsType[tls.RecordHeaderError](err)
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return silent
	case isNotTLS:
		return otherProtocol
	default:
		return closed
	}
}
