// Publishes each line of a file to JetStream with NATS's own client, and waits for every acknowledgment.
//
//	natspublish URL SUBJECT FILE
package main

import (
	"bytes"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	connection := must(nats.Connect(os.Args[1]))
	defer connection.Close()
	refused := func(_ jetstream.JetStream, _ *nats.Msg, err error) { log.Fatal(err) }
	stream := must(jetstream.New(connection, jetstream.WithPublishAsyncErrHandler(refused)))
	lines := bytes.Split(bytes.TrimSpace(must(os.ReadFile(os.Args[3]))), []byte("\n"))
	for i, line := range lines {
		id := jetstream.WithMsgID(fmt.Sprintf("%049d", i)) // as long as the connector's
		must(stream.PublishAsync(os.Args[2], line, id, jetstream.WithStallWait(time.Minute)))
	}
	<-stream.PublishAsyncComplete()
}
