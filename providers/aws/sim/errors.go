package sim

import (
	"fmt"
	"net/http"
	"strconv"
)

// apiError is an error reply. An action raises one by panicking, and catch
// recovers it, so that an action reads as its documentation does: a list of
// conditions, then the change. An action checks all before it changes any.
type apiError struct{ code, message string }

func (e *apiError) Error() string { return "awssim: " + e.code + ": " + e.message }

// notYourResource is what AuthFailure says when the credentials are good, and an AWS service holds the resource.
const notYourResource = "You do not have permission to access the specified resource."

func refusal(code, format string, args ...any) *apiError {
	return &apiError{code, fmt.Sprintf(format, args...)}
}

// require ends the action with an error unless ok.
func require(ok bool, code, format string, args ...any) {
	if !ok {
		panic(refusal(code, format, args...))
	}
}

// catch runs an action and returns the error that it raised, if any.
func catch(action func()) (refused *apiError) {
	defer func() {
		if r := recover(); r != nil {
			var ok bool
			if refused, ok = r.(*apiError); !ok {
				panic(r)
			}
		}
	}()
	action()
	return nil
}

func (e *apiError) status() int {
	switch e.code {
	case "AuthFailure":
		return choose(e.message == notYourResource, http.StatusBadRequest, http.StatusUnauthorized)
	case "UnauthorizedOperation", "AccessDenied", "InvalidClientTokenId", "ExpiredToken", "MissingAuthenticationToken":
		return http.StatusForbidden
	case "NoSuchEntity":
		return http.StatusNotFound
	case "DryRunOperation":
		return http.StatusPreconditionFailed
	case "InternalError", "InternalFailure":
		return http.StatusInternalServerError
	case "RequestLimitExceeded", "ServiceUnavailable", "Unavailable":
		return http.StatusServiceUnavailable
	}
	return http.StatusBadRequest
}

// document renders the error, which EC2 wraps differently from the others.
func (e *apiError) document(service Service) []byte {
	if service == Tagging {
		return e.taggingDocument()
	}
	if service == ACM {
		return e.acmDocument()
	}
	var out document
	detail := func() {
		if service != EC2 {
			out.text("Type", choose(e.status() < http.StatusInternalServerError, "Sender", "Receiver"))
		}
		out.text("Code", e.code)
		out.text("Message", e.message)
	}
	if service == EC2 {
		out.element("Response", func() {
			out.element("Errors", func() { out.element("Error", detail) })
			out.text("RequestID", requestID)
		})
	} else {
		out.element("ErrorResponse", func() {
			out.element("Error", detail)
			out.text("RequestId", requestID)
		})
	}
	return out.buffer.Bytes()
}

func quote(s string) string { return strconv.Quote(s) }
