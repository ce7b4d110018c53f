package message

// GRPCType is the media type of gRPC messages.
const GRPCType = "application/grpc"

// IsGRPC reports whether the request is a gRPC call. It is false for gRPC-Web, which carries its
// status in the body.
func (r *Request) IsGRPC() bool { return r.Version == HTTP2 && r.Fields.HasGRPCType() }

// HasGRPCType reports whether Content-Type is GRPCType, with any suffix or parameters.
func (fs Fields) HasGRPCType() bool {
	mediaType := fs.Get(ContentType)
	if len(mediaType) < len(GRPCType) || !EqualFold(mediaType[:len(GRPCType)], GRPCType) {
		return false
	}
	rest := mediaType[len(GRPCType):]
	return len(rest) == 0 || rest[0] == '+' || rest[0] == ';'
}
