package sim

import (
	"context"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"time"
)

const requestID = "00000000-0000-4000-8000-000000000000"

// api is one service, told from the others by a request's Version.
type api struct {
	service   Service
	iamPrefix string
	namespace string
	actions   map[string]func(*request)
}

var apis = map[string]api{
	"2016-11-15": {EC2, "ec2", "http://ec2.amazonaws.com/doc/2016-11-15/", ec2Actions},
	"2012-06-01": {
		ELB, "elasticloadbalancing", "http://elasticloadbalancing.amazonaws.com/doc/2012-06-01/", classicActions,
	},
	"2015-12-01": {
		ELBv2, "elasticloadbalancing", "http://elasticloadbalancing.amazonaws.com/doc/2015-12-01/", elbv2Actions,
	},
	"2010-05-08": {IAM, "iam", "https://iam.amazonaws.com/doc/2010-05-08/", iamActions},
	"2011-06-15": {STS, "sts", "https://sts.amazonaws.com/doc/2011-06-15/", stsActions},
	"2011-01-01": {AutoScaling, "autoscaling", "http://autoscaling.amazonaws.com/doc/2011-01-01/", autoScalingActions},

	taggingVersion: {Tagging, "tag", "", taggingActions},
	acmVersion:     {ACM, "acm", "", acmActions},
}

var credentialScope = regexp.MustCompile(`Credential=([^/]+)/\d+/([^/]*)/`)

// ServeHTTP answers one call to any of the simulated services.
func (s *Sim) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := r.ParseForm(); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	if isTaggingRequest(r) {
		r.Form = taggingForm(r)
	}
	if isACMRequest(r) {
		r.Form = acmForm(r)
	}
	target, in := apis[r.Form.Get("Version")], parseParams(r.Form)
	call := target.describeCall(r, in)

	unlock := s.lock()
	hook, unhang, latency := s.hook, s.unhang, s.options.Latency
	call.IAMActions = append(call.IAMActions, s.options.ec2Permissions(call, in)...)
	call.IAMActions = append(call.IAMActions, s.options.firstBalancerActions(call)...)
	unlock()

	pause(r.Context(), latency/2)
	var fault Fault
	if hook != nil {
		fault = hook(call)
	}
	status, body := s.perform(target, call, in, fault)
	if fault.hang {
		select {
		case <-r.Context().Done():
		case <-unhang:
		}
	}
	pause(r.Context(), latency/2)
	w.Header().Set("Content-Type", "text/xml;charset=UTF-8")
	if call.Service == Tagging {
		w.Header().Set("Content-Type", "application/cbor")
		w.Header().Set("Smithy-Protocol", "rpc-v2-cbor")
	}
	if call.Service == ACM {
		w.Header().Set("Content-Type", "application/x-amz-json-1.1")
	}
	w.Header().Set("X-Amzn-Requestid", requestID)
	w.WriteHeader(status)
	_, _ = w.Write(body) // a caller that left is no fault of the server
}

// RoundTrip answers a client's request without a socket, whatever its host.
// The simulator starts no goroutine, so this works under testing/synctest.
func (s *Sim) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Body != nil {
		defer func() { _ = r.Body.Close() }()
	}
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	recorder := httptest.NewRecorder()
	s.ServeHTTP(recorder, r.Clone(r.Context()))
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	response := recorder.Result()
	response.Request = r
	return response, nil
}

func pause(ctx context.Context, d time.Duration) {
	if d > 0 {
		select {
		case <-ctx.Done():
		case <-time.After(d):
		}
	}
}

func isRead(action string) bool {
	return strings.HasPrefix(action, "Describe") || strings.HasPrefix(action, "Get")
}

func (target api) describeCall(r *http.Request, in *param) Call {
	call := Call{Service: target.service, Action: in.text("Action"), Params: r.Form, Header: r.Header}
	if scope := credentialScope.FindStringSubmatch(r.Header.Get("Authorization")); scope != nil {
		call.AccessKey, call.Region = scope[1], scope[2]
	}
	call.Write = call.Service != STS && call.Service != IAM && !isRead(call.Action) && !isDryRun(call)
	if call.Action != "GetCallerIdentity" {
		call.IAMActions = []string{target.iamPrefix + ":" + call.Action}
	}
	switch {
	case call.Service == EC2 && len(in.list("TagSpecification")) > 0:
		call.IAMActions = append(call.IAMActions, "ec2:CreateTags")
	case strings.HasPrefix(call.Action, "Create") && len(in.list("Tags")) > 0:
		call.IAMActions = append(call.IAMActions, "elasticloadbalancing:AddTags")
	}
	return call
}

func isDryRun(call Call) bool { return call.Service == EC2 && call.Params.Get("DryRun") == "true" }

// perform runs a call, logs it and returns the reply.
func (s *Sim) perform(target api, call Call, in *param, fault Fault) (status int, body []byte) {
	defer s.lock()()
	var refused *apiError
	if !fault.hang {
		refused = catch(func() {
			require(fault.code == "", fault.code, "The simulator was told to fail %s", call.Action)
			body = s.dispatch(target, call, in, fault)
		})
	}
	switch {
	case fault.hang:
		call.Result = ResultHung
	case refused != nil:
		call.Result, status, body = refused.code, refused.status(), refused.document(call.Service)
		call.Message = refused.message
	default:
		call.Result, status = choose(fault.loseReply, ResultReplyLost, ResultOK), http.StatusOK
	}
	call.Header = nil
	s.calls = append(s.calls, call)
	if fault.hang || fault.loseReply {
		return http.StatusGatewayTimeout, nil
	}
	return status, body
}

func (s *Sim) dispatch(target api, call Call, in *param, fault Fault) []byte {
	action := target.actions[call.Action]
	require(action != nil, "InvalidAction",
		"The action %q is not valid for version %q, or is not simulated", call.Action, in.text("Version"))
	key := s.authenticate(call)
	q := &request{
		Account: s.account(key.AccountID, call.Region), service: call.Service, key: key, in: in,
		omniscient: call.Write && !s.options.LagWrites, listFault: choose(call.IsList(), fault.list, 0),
		stale: fault.stale,
	}
	if exempt := s.options.RaisedELBWrites && call.Write && call.Service != EC2; s.options.Throttle && !exempt {
		q.throttle(call)
	}
	q.authorize(call)
	require(!isDryRun(call), "DryRunOperation", "Request would have succeeded, but DryRun flag is set.")
	if call.Action == "CreateLoadBalancer" {
		s.options.NoServiceLinkedRole = false
	}

	out := &q.out
	if call.Service == Tagging || call.Service == ACM {
		action(q)
		return out.buffer.Bytes()
	}
	out.item = choose(call.Service == EC2, "item", "member")
	out.root(call.Action+"Response", target.namespace, func() {
		if call.Service == EC2 {
			out.text("requestId", requestID)
			action(q)
			return
		}
		out.element(call.Action+"Result", func() { action(q) })
		out.element("ResponseMetadata", func() { out.text("RequestId", requestID) })
	})
	return out.buffer.Bytes()
}
