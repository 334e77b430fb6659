// Command pgreader reads a slot with pglogrepl, decodes each row into a map as that library's
// example does, and reports as spec/bench/measure.lua describes.
//
//	pgreader URL SLOT PUBLICATION COUNT
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strconv"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/pgtype"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

var types = pgtype.NewMap()
var relations = map[uint32]*pglogrepl.RelationMessage{}

func decodeRow(relation uint32, tuple *pglogrepl.TupleData) map[string]any {
	row := make(map[string]any, len(tuple.Columns))
	for index, value := range tuple.Columns {
		if value.DataType == 't' {
			column := relations[relation].Columns[index]
			kind, _ := types.TypeForOID(column.DataType)
			row[column.Name] = must(kind.Codec.DecodeValue(types, column.DataType, pgtype.TextFormatCode, value.Data))
		}
	}
	return row
}

// decode returns nil for a message that holds no row.
func decode(data []byte) map[string]any {
	switch message := must(pglogrepl.Parse(must(pglogrepl.ParseXLogData(data)).WALData)).(type) {
	case *pglogrepl.RelationMessage:
		relations[message.RelationID] = message
	case *pglogrepl.InsertMessage:
		return decodeRow(message.RelationID, message.Tuple)
	case *pglogrepl.UpdateMessage:
		return decodeRow(message.RelationID, message.NewTuple)
	case *pglogrepl.DeleteMessage:
		return decodeRow(message.RelationID, message.OldTuple)
	}
	return nil
}

func main() {
	ctx := context.Background()
	config := must(pgconn.ParseConfig(os.Args[1]))
	config.RuntimeParams["replication"] = "database"
	connection := must(pgconn.ConnectConfig(ctx, config))
	arguments := []string{"proto_version '1'", "publication_names '" + os.Args[3] + "'"}
	must(0, pglogrepl.StartReplication(ctx, connection, os.Args[2], 0,
		pglogrepl.StartReplicationOptions{PluginArgs: arguments}))

	var count, checksum int64
	for wanted := must(strconv.ParseInt(os.Args[4], 10, 64)); count < wanted; {
		message := must(connection.ReceiveMessage(ctx)).(*pgproto3.CopyData)
		if message.Data[0] != pglogrepl.XLogDataByteID {
			continue
		}
		row := decode(message.Data[1:])
		if id, _ := row["id"].(int64); id > 0 {
			note, _ := row["note"].(string)
			count++
			checksum += id + int64(len(note))
		}
	}
	fmt.Println("done", count, checksum)
	time.Sleep(time.Hour)
}
