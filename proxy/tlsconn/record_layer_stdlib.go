package tlsconn

import (
	"crypto/tls"
	"errors"
	"os"

	"github.com/ebbgate/ebbgate/proxy/transport"
)

// maxSendBufferSize limits the send buffer. Write alone never reaches this size. The limit is for a
// peer that sends KeyUpdate requests and never reads. crypto/tls responds to each request immediately,
// so the responses could otherwise exhaust memory.
const maxSendBufferSize = 2 * transport.LargeBufferSize

var errKeyUpdateFlood = errors.New("tls: peer requests key updates without reading the responses")

// stdlibRecordLayer is a recordLayer that delegates to crypto/tls.
type stdlibRecordLayer struct {
	*netConnAdapter
	tls *tls.Conn
}

func (l *stdlibRecordLayer) decryptRecord(dst, record []byte) ([]byte, error) {
	if len(l.conn.out.buf.Bytes()) > maxSendBufferSize {
		return nil, errKeyUpdateFlood
	}
	if dst == nil {
		dst = record[headerSize:]
	}
	l.record = record
	return l.readPendingRecords(dst)
}

// readPendingRecords passes l.record to crypto/tls, and returns its application data in dst.
func (l *stdlibRecordLayer) readPendingRecords(dst []byte) ([]byte, error) {
	n, err := l.tls.Read(dst)
	l.record = nil
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return nil, nil // there was no application data
	}
	return dst[:n], err
}

func (l *stdlibRecordLayer) encryptRecord(first, second []byte) error {
	content := first
	if len(first) == 0 {
		content = second
	} else if len(second) > 0 {
		var joined *transport.Buffer
		joined = joined.Grow(len(first) + len(second)).Append(first).Append(second)
		defer joined.Release()
		content = joined.Bytes()
	}
	_, err := l.tls.Write(content)
	return err
}

func (l *stdlibRecordLayer) sendCloseNotify() error { return l.tls.CloseWrite() }
