package main

import (
	"crypto/tls"
	"errors"
	"net"
	"testing"

	"github.com/hapax-rpc/hapax/internal/testenv"
)

func shakeHands(server, client *tls.Config) error {
	listener, err := tls.Listen("tcp", "127.0.0.1:0", server)
	if err != nil {
		return err
	}
	defer listener.Close()
	accepted := make(chan error, 1)
	go func() {
		conn, err := listener.Accept()
		if err == nil {
			defer conn.Close()
			err = conn.(*tls.Conn).Handshake()
		}
		accepted <- err
	}()
	conn, err := tls.DialWithDialer(new(net.Dialer), "tcp", listener.Addr().String(), client)
	if err != nil {
		return err
	}
	defer conn.Close()
	return <-accepted
}

func TestServerTakesNewCertificatesAtALoad(t *testing.T) {
	flagsOf := func(authority *testenv.Authority) *tlsFlags {
		id := authority.Issue(t, "name")
		return &tlsFlags{cert: id.CertFile, key: id.KeyFile, ca: authority.File}
	}
	flags, renewed := flagsOf(testenv.NewAuthority(t)), flagsOf(testenv.NewAuthority(t))
	server, serverErr := flags.serverConfig()
	oldClient, oldErr := flags.clientConfig()
	newClient, newErr := renewed.clientConfig()
	if err := errors.Join(serverErr, oldErr, newErr); err != nil {
		t.Fatal(err)
	}

	flags.cert = renewed.cert
	if flags.load() == nil || shakeHands(server, oldClient) != nil {
		t.Error("a certificate without its key replaced the old one")
	}
	flags.key, flags.ca = renewed.key, renewed.ca
	if err := errors.Join(flags.load(), shakeHands(server, newClient)); err != nil {
		t.Error(err)
	}
	if shakeHands(server, oldClient) == nil {
		t.Error("the old authority is still trusted")
	}
	if want := newClient.Certificates[0].Leaf.NotAfter; !flags.expiry().Equal(want) {
		t.Errorf("the expiry is %v, want %v", flags.expiry(), want)
	}
}
