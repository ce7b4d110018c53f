package relay

import "time"

// UploadPolicy indicates whether a relay must finish the request body.
type UploadPolicy uint8

// The values of [UploadPolicy].
const (
	// UploadRequired keeps the relay running until both bodies are complete.
	UploadRequired UploadPolicy = iota
	// UploadUntilResponseEnds ends the relay with the response. Until then, a read
	// error in the upload is a failure.
	UploadUntilResponseEnds
	// UploadOptional ends the relay with the response, and ignores upload errors.
	UploadOptional
)

// Outcome indicates whether a relay has ended, and how.
type Outcome uint8

// The values of [Outcome].
const (
	Running             Outcome = iota
	Completed                   // the sink may still hold unsent bytes of the response
	StoppedAtBoundary           // after StopAtBoundary; call TryEndStream next
	DownloadReadFailed          // the upstream failed
	DownloadWriteFailed         // the client failed
	UploadReadFailed            // the client failed
)

// Outcome returns the state after the last Copy, and the error of a failed relay.
// A write error in the upload is not a failure, because an upstream may close its
// read side and still send a complete response (RFC 9112 §9.5).
func (r *Relay) Outcome(policy UploadPolicy) (Outcome, error) {
	upload, download := &r.Upload, &r.Download
	switch {
	case download.readErr != nil:
		return DownloadReadFailed, download.readErr
	case download.writeErr != nil:
		return DownloadWriteFailed, download.writeErr
	case download.phase == phaseStopped:
		return StoppedAtBoundary, nil
	case download.phase != phaseEnded:
		if upload.readErr != nil && policy != UploadOptional {
			return UploadReadFailed, upload.readErr
		}
		return Running, nil
	case download.isStopping && r.isTunnel: // only the upload is open, and the reconnect time has passed
		return Completed, nil
	case upload.IsDone() || policy != UploadRequired:
		return Completed, nil
	default:
		return Running, nil
	}
}

// WaitReason is the operation that a running relay is waiting for.
type WaitReason uint8

// The values of [WaitReason].
const (
	WaitIdle          WaitReason = iota // no bytes are buffered, and none are known to follow
	WaitDownloadWrite                   // the client must accept bytes
	WaitUploadWrite                     // the upstream must accept bytes
	WaitUploadRead                      // the response is complete, and the client must send more
	WaitDownloadRead                    // the upstream must send more of a body of known length
)

// WaitReason returns what the relay is waiting for, and the time from which a
// stall timeout is measured.
func (r *Relay) WaitReason() (reason WaitReason, since time.Time) {
	switch {
	case r.Download.isWriteBlocked:
		return WaitDownloadWrite, r.Download.lastProgress
	case r.Upload.isWriteBlocked:
		reason = WaitUploadWrite
	case r.Download.phase == phaseEnded:
		reason = WaitUploadRead
	case r.hasKnownLength:
		reason = WaitDownloadRead
	}
	return reason, r.LastProgress()
}
