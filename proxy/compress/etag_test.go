package compress

import (
	"testing"

	"github.com/ebbgate/ebbgate/proxy/message"
)

func TestRestoreValidators_UnmarksETags(t *testing.T) {
	for sent, expected := range map[string]string{
		`If-Match: W/"ebbgate-a"`:                           `If-Match: "a"`,
		`if-match: "ebbgate-a"`:                             `if-match: "a"`,
		`If-Match: W/"a"`:                                   `If-Match: W/"a"`,
		`If-Match: "my-ebbgate-a"|Range: bytes=1-`:          `If-Match: "my-ebbgate-a"|Range: bytes=1-`,
		`If-None-Match: W/"ebbgate-a", "b", W/"ebbgate-c"`:  `If-None-Match: "a", "b", "c"`,
		`If-None-Match: W/ebbgate-a|Range: bytes=1-`:        `If-None-Match: a|Range: bytes=1-`,
		`If: </x> ([W/"ebbgate-a"])|If-Match: W/"ebbgate-"`: `If: </x> (["a"])|If-Match: ""`,
		`Range: bytes=1-|If-Range: W/"ebbgate-a"|A: b`:      `A: b`,
		`Range: bytes=1-|If-Match: W/"ebbgate-a"`:           `If-Match: "a"`,
		`Range: bytes=1-|If-Range: "a"`:                     `Range: bytes=1-|If-Range: "a"`,
		`Cookie: W/"ebbgate-a"`:                             `Cookie: W/"ebbgate-a"`,
	} {
		req := message.Request{Fields: parseHeaders(sent)}
		new(Stream).RestoreValidators(&req)
		if actual := formatHeaders(req.Fields); actual != expected {
			t.Errorf("%s: got %s, expected %s", sent, actual, expected)
		}
	}
}

func TestMarkETag_IsReversible(t *testing.T) {
	for _, tag := range []string{`"a"`, `""`, `W/"a"`, "unquoted", `"a-ebbgate-b"`} {
		if actual := appendUnmarked(nil, new(Stream).markETag([]byte(tag))); string(actual) != tag {
			t.Errorf("ETag %s was restored as %s", tag, actual)
		}
	}
}
