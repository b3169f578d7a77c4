package peers

import java.lang.management.ManagementFactory
import java.util.concurrent.CountDownLatch

import org.apache.kafka.common.serialization.StringDeserializer
import org.apache.spark.streaming._
import org.apache.spark.streaming.kafka010._
import org.apache.spark.streaming.util.Internals

/** Word count over the whole topic `corpus` in one batch of the direct stream. */
object KafkaBench {
  def cpuSecs = ManagementFactory.getOperatingSystemMXBean
    .asInstanceOf[com.sun.management.OperatingSystemMXBean].getProcessCpuTime / 1e9

  def run(brokers: String, runs: Int): Unit = {
    val sc = SparkBench.context(2, "spark.streaming.clock" -> "org.apache.spark.util.ManualClock")
    for (run <- 0 to runs) {
      val (ssc, done) = (new StreamingContext(sc, Seconds(1)), new CountDownLatch(1))
      val settings = Map[String, Object]("bootstrap.servers" -> brokers, "group.id" -> s"spark-$run-${System.nanoTime}",
        "key.deserializer" -> classOf[StringDeserializer], "value.deserializer" -> classOf[StringDeserializer],
        "auto.offset.reset" -> "earliest", "enable.auto.commit" -> "false", "max.poll.records" -> "10000")
      val records = KafkaUtils.createDirectStream(ssc, LocationStrategies.PreferConsistent,
        ConsumerStrategies.Subscribe[String, String](Seq("corpus"), settings))
      SparkBench.pairs(records.map(_.value)).reduceByKey(_ + _).foreachRDD { rdd =>
        val (start, cpu) = (SparkBench.nowMs, cpuSecs)
        val sum = SparkBench.digest(rdd).sum
        println(s"${if (run == 0) "warm-up" else "kafka"} secs=${(SparkBench.nowMs - start) / 1e3} cpu_secs=${cpuSecs - cpu} sum=$sum")
        done.countDown()
      }
      ssc.start()
      Internals.advance(ssc, 1000)
      SparkBench.await(done)
      ssc.stop(stopSparkContext = false)
    }
    sc.stop()
  }
}
