package assets

import (
	"bytes"
	"io"
	"net/http"
	"time"

	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/transport"
)

const (
	// MissBodyTimeout limits how long the gateway waits for the body of a miss. After that wait, it
	// sends the request to an upstream that runs another release.
	MissBodyTimeout = time.Second
	maxMissBodySize = 256 << 10
)

// Miss is a saved response which shows that an upstream lacks an asset. The response is sent to the
// client if no other release has the asset. Miss is the [message.Source] of its body.
type Miss struct {
	head       message.Response
	body       []byte
	isComplete bool
}

// NewMiss saves the head of a miss. Call ReadBody next.
func NewMiss(resp *message.Response) *Miss {
	m := &Miss{head: message.Response{Status: resp.Status, Reason: bytes.Clone(resp.Reason), Length: resp.Length}}
	for _, f := range resp.Fields {
		if f.Kind != message.Trailer {
			f.Name, f.Value = bytes.Clone(f.Name), bytes.Clone(f.Value)
			m.head.Fields = append(m.head.Fields, f)
		}
	}
	return m
}

// ReadBody saves the part of the body that has arrived. It reports whether the caller should wait
// and call it again.
func (m *Miss) ReadBody(body message.Source) (shouldWait bool) {
	for len(m.body) <= maxMissBodySize && m.head.Length <= maxMissBodySize {
		chunk, err := body.Next()
		if err != nil {
			m.isComplete = err == io.EOF
			return err == transport.ErrWouldBlock
		}
		m.body = append(m.body, chunk...)
	}
	return false
}

// IsComplete reports whether ReadBody has saved the whole body.
func (m *Miss) IsComplete() bool { return m.isComplete }

// GetResponse returns the head to send. It is an empty 404 if the body is incomplete.
func (m *Miss) GetResponse() message.Response {
	if m.isComplete {
		return m.head
	}
	head := message.Response{Status: http.StatusNotFound, Reason: message.GetReasonPhrase(http.StatusNotFound)}
	head.Fields.Add(message.ContentLength, []byte("0"))
	return head
}

// Next implements [message.Source].
func (m *Miss) Next() (chunk []byte, err error) {
	if !m.isComplete || len(m.body) == 0 {
		return nil, io.EOF
	}
	chunk, m.body = m.body, nil
	return chunk, nil
}

// Trailers implements [message.Source]. The trailers of a miss are not saved.
func (m *Miss) Trailers() message.Fields { return nil }

// DiscardBody reads the part of a miss's body that has arrived, so that its connection can be reused.
func DiscardBody(body message.Source) {
	for readBytes := 0; readBytes <= maxMissBodySize; {
		chunk, err := body.Next()
		if err != nil {
			return
		}
		readBytes += len(chunk)
	}
}
