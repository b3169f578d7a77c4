<project xmlns="http://maven.apache.org/POM/4.0.0">
  <!-- Only a list of jars to fetch: one profile for the broker, and one for each peer's connector. -->
  <modelVersion>4.0.0</modelVersion>
  <groupId>microbeat</groupId>
  <artifactId>kafka-jars</artifactId>
  <version>0</version>
  <packaging>pom</packaging>
  <profiles>
    <profile>
      <id>broker</id>
      <dependencies>
        <dependency><groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>4.4.0</version></dependency>
      </dependencies>
    </profile>
    <profile>
      <id>spark</id>
      <dependencies>
        <dependency><groupId>org.apache.spark</groupId><artifactId>spark-streaming-kafka-0-10_2.13</artifactId><version>4.3.0</version></dependency>
      </dependencies>
    </profile>
    <profile>
      <id>flink</id>
      <dependencies>
        <dependency><groupId>org.apache.flink</groupId><artifactId>flink-connector-kafka</artifactId><version>5.0.0-2.2</version></dependency>
      </dependencies>
    </profile>
  </profiles>
</project>
