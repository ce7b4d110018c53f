package main

import (
	"errors"
	"fmt"
	"net/http"
)

// response is what a client checks of a response, in any protocol.
type response struct {
	status, bodySize int
	isCompressed     bool
	closesConn       bool
	grpcStatus       string
}

func (w *workload) checkResponse(r response) error {
	switch {
	case r.status != http.StatusOK:
		return fmt.Errorf("got status %d, expected 200", r.status)
	case w.Compresses && (!r.isCompressed || r.bodySize == 0 || r.bodySize > w.ResponseSize/2):
		return fmt.Errorf("got %d bytes, expected %d bytes compressed to at most half", r.bodySize, w.ResponseSize)
	case !w.Compresses && r.bodySize != w.ResponseSize:
		return fmt.Errorf("got %d bytes, expected %d", r.bodySize, w.ResponseSize)
	case r.closesConn && !w.reconnects():
		return errors.New("the response closes the connection")
	case w.GRPC && r.grpcStatus != "0":
		return fmt.Errorf("got grpc-status %q, expected 0", r.grpcStatus)
	}
	return nil
}
