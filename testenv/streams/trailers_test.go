package streams_test

import (
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/testenv/expect"
)

func TestResponseTrailers_WithContentLengthReachHTTP1Client(t *testing.T) {
	gateway, origin := startWithH2CUpstream(t)
	client := gateway.Dial()
	client.SendRequest("GET", "/", "", "Connection: TE", "TE: trailers")
	upstream := origin.accept()
	upstream.expectFramePrefix("HEADERS")
	upstream.sendHeaders(1, ":status=200|content-length=2", keepOpen)
	upstream.sendData(1, "ok", keepOpen)
	upstream.sendHeaders(1, "sum=1", endStream)
	response := client.ExpectStatus(200)
	expect.Equal(t, "the body and trailers", response.Body+" "+response.Trailers, "ok Sum: 1\r\n")
	expect.Equal(t, "Content-Length", response.Header("Content-Length"), "")

	client.SendRequest("HEAD", "/", "", "TE: trailers")
	upstream.expectFramePrefix("HEADERS")
	upstream.sendHeaders(3, ":status=200|content-length=2", keepOpen)
	upstream.sendData(3, "", endStream)
	expect.Equal(t, "Content-Length for HEAD", client.ReadHead().Header("Content-Length"), "2")

	client.SendRequest("GET", "/", "")
	upstream.expectFramePrefix("HEADERS")
	upstream.sendHeaders(5, ":status=200|content-length=2", keepOpen)
	upstream.sendData(5, "ok", endStream)
	expect.Equal(t, "Content-Length without TE", client.ExpectStatus(200).Header("Content-Length"), "2")
}

func TestRequestTrailers_WithContentLengthReachHTTP1Upstream(t *testing.T) {
	_, origin, client := startWithHTTP1Upstream(t)
	client.sendHeaders(1, formatRequestHead("POST", "/")+"|content-length=2|trailer=sum", keepOpen)
	client.sendData(1, "ok", keepOpen)
	client.sendHeaders(1, "sum=1", endStream)
	received := origin.WaitForRequest()
	expect.Equal(t, "the body", received.ReadBody(), "ok")
	expect.Equal(t, "the trailers", received.Trailers, "Sum: 1\r\n")
	expect.Equal(t, "Content-Length", received.Header("Content-Length"), "")
}

func TestLongTarget_Gets414(t *testing.T) {
	gateway, _, http2Client := startWithHTTP1Upstream(t)
	for i, c := range []struct {
		targetSize, headerSize int
		status                 string
	}{
		{70 << 10, 1, "414"},
		{60 << 10, 10 << 10, "414"},
		{10 << 10, 60 << 10, "431"},
	} {
		target, value := "/"+strings.Repeat("a", c.targetSize), strings.Repeat("b", c.headerSize)
		client := gateway.Dial()
		client.SendRequest("GET", target, "", "Large: "+value)
		expect.Equal(t, "the HTTP/1.1 status", strings.Fields(client.ReadResponse().StartLine())[1], c.status)

		http2Client.sendHeaders(uint32(2*i+1), formatRequestHead("GET", target)+"|large="+value, endStream)
		head, _, _ := strings.Cut(http2Client.readFrame(), "|")
		expect.Equal(t, "the HTTP/2 status", strings.Fields(head)[2], ":status="+c.status)
		http2Client.expectFramePrefix("DATA")
	}
}
