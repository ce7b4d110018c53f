package proxy

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/proxy/http2"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

// If the export omits a field, the field is lost silently, and only the rare requests that use it are
// affected. After adding a field, either export it or confirm that the import does not need it. Then
// list the field here.
func TestExchangeExporter_CoversEveryField(t *testing.T) {
	for structType, knownFields := range map[reflect.Type]string{
		reflect.TypeFor[exchange](): "messages lease body responseMetadata exchangeState",
		reflect.TypeFor[messages](): "request response record rewriter compressor",
		reflect.TypeFor[exchangeState](): "conn server peer waiter client phase requestKinds route limits responder monitor progress suspension " +
			"pool sendCount isRepeatable requireNewConn hasFailedOver rangeResume failovers auth asset attempt",
		reflect.TypeFor[attempt]():   "stream relay areHeadsReleased isJustImported resumeAt firstDialDeadline",
		reflect.TypeFor[responder](): "messages client waiter route readAhead contentLength hasSentContinue hasStarted isGRPC",
		reflect.TypeFor[clientMonitor](): "conn client waiter forwardedAt closedBeforeSendAt closedAfterSendAt " +
			"wasQueued hasProbedBeforeSend hasProbedAfterSend probes ackWait",
		reflect.TypeFor[suspension]():    "startedAt failure receiver",
		reflect.TypeFor[rangeResume]():   "metadata remaining relayedBytes wasRequested isPending",
		reflect.TypeFor[readAhead]():     "x sink speed checkAt isStream isReserved hasWarned",
		reflect.TypeFor[assetExchange](): "x recorder retainedCopy firstMiss missDeadline hasClaim",
	} {
		var names []string
		for field := range structType.Fields() {
			names = append(names, field.Name)
		}
		expect.Equal(t, "the fields of "+structType.Name(), strings.Join(names, " "), knownFields)
	}
}

func TestImportFailure_KeepsWhatDecisionsDependOn(t *testing.T) {
	for _, f := range []*failure{nil, failDrainAbort, failShutdownAbort} {
		expect.Equal(t, "the failure", importFailure(exportFailure(f)), f)
	}
	original := &failure{kindIncompleteResponse, fmt.Errorf("the upstream connection failed: %w", http2.ResetError(11))}
	imported := importFailure(exportFailure(original))
	expect.Equal(t, "the kind", imported.kind, original.kind)
	expect.Equal(t, "the cause", imported.cause.Error(), original.cause.Error())
	reset, _ := errors.AsType[http2.ResetError](imported.cause)
	expect.Equal(t, "the reset code", reset, http2.ResetError(11))
}

func TestImportFailure_DoesNotDependOnMessageText(t *testing.T) {
	for name, expected := range map[string]*failure{"drain_abort": failDrainAbort, "shutdown_abort": failShutdownAbort} {
		state := exportFailure(expected)
		expect.Equal(t, "Sentinel", state.Sentinel, name)
		state.Cause.Text = "the message of another ebbgate version"
		expect.Equal(t, "the failure", importFailure(state), expected)
	}
	state := exportFailure(failIdleCallAbort)
	state.Sentinel = "unknown_to_this_version"
	expect.Equal(t, "the kind for an unknown Sentinel", importFailure(state).kind, kindAborted)
}
