package discovery

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/upstream"
)

// curatorInstance is Apache Curator's ServiceInstance. Spring Cloud writes the same format.
type curatorInstance struct {
	Address       string
	Port, SSLPort uint16
	Enabled       *bool           // nil means true
	Payload       json.RawMessage // defined by the application
}

// springPayload is the Payload that Spring Cloud writes.
type springPayload struct {
	Metadata struct {
		Status string `json:"instance_status"`
	}
}

func parseInstance(data []byte, useTLS bool) (upstream.Entry, error) {
	var instance curatorInstance
	if err := json.Unmarshal(data, &instance); err != nil {
		return upstream.Entry{}, fmt.Errorf("invalid Curator ServiceInstance JSON: %w", err)
	}
	port := instance.Port
	if useTLS && instance.SSLPort != 0 {
		port = instance.SSLPort
	}
	address, ok := parseAddress(instance.Address, port)
	if !ok {
		return upstream.Entry{}, fmt.Errorf("invalid address %.80q or port %d", instance.Address, port)
	}

	entry := upstream.Entry{Address: address, Absolute: config.IsAbsoluteName(instance.Address)}
	var spring springPayload
	_ = json.Unmarshal(instance.Payload, &spring) // a payload in another format has no status
	status := spring.Metadata.Status
	if instance.Enabled != nil && !*instance.Enabled || status != "" && !strings.EqualFold(status, "UP") {
		entry.Status = upstream.NotServing
	}
	return entry, nil
}
