package testenv_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
)

func TestEtcd_KeepsDataAcrossRestart(t *testing.T) {
	etcd := testenv.StartEtcd(t)
	callKV := func(method, body string) string {
		response, err := http.Post(etcd.URL+"/v3/kv/"+method, "application/json", strings.NewReader(body))
		if err != nil {
			t.Fatal(err)
		}
		defer http.DefaultClient.CloseIdleConnections()
		defer response.Body.Close()
		responseBody, _ := io.ReadAll(response.Body)
		return string(responseBody)
	}
	callKV("put", `{"key": "a2V5", "value": "a2VwdA=="}`)
	etcd.Stop()
	etcd.Start()
	if responseBody := callKV("range", `{"key": "a2V5"}`); !strings.Contains(responseBody, "a2VwdA==") {
		t.Errorf("after a restart, etcd returned %s", responseBody)
	}
}
